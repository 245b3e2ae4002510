package kafkaserver

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// errTransactions has the only code that makes every client give up at once.
var errTransactions = refuse(kerr.TransactionalIDAuthorizationFailed,
	errors.New("this broker is Furrow, which does not support Kafka's transactions: remove transactional.id"))

// errGroupProtocol has the code of a Kafka on which that protocol is turned off.
var errGroupProtocol = refuse(kerr.UnsupportedVersion,
	errors.New("this broker is Furrow, which does not support group.protocol=consumer: set group.protocol=classic"))

// unsupported returns reason, and logs a connection's first one, because most
// clients show their user only the code.
func (c *connection) unsupported(reason error) error {
	c.unsupportedNoted.Do(func() {
		c.logger.Warn("kafka: refused a client", "client", c.raw.RemoteAddr(), "reason", reason)
	})
	return reason
}

// consumerGroupHeartbeat is advertised in order to be refused. If it is missing,
// librdkafka looks for another coordinator for ever, and tells its user nothing.
func (c *connection) consumerGroupHeartbeat(_ *call, request *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	err := c.checkGroupAccess(Read, request.Group)
	if err == nil {
		err = c.unsupported(errGroupProtocol)
	}
	response := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	response.ErrorCode, response.ErrorMessage = groupCodes.explain(err)
	return response
}
