package kafkaserver

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/furrow/furrow/internal/kafkaserver/wiretest"
)

func TestNewGroupProtocolIsRefusedByName(t *testing.T) {
	inBubble(t, Policy{}, func(t *testing.T, b *broker) {
		c := b.dial()
		for version := range int16(2) {
			request := &kmsg.ConsumerGroupHeartbeatRequest{Version: version, Group: "billing", SubscribedTopicNames: []string{"orders"}}
			refusal := wiretest.Do[*kmsg.ConsumerGroupHeartbeatResponse](c, request)
			requireCode(t, kerr.UnsupportedVersion, refusal.ErrorCode)
			require.Contains(t, *refusal.ErrorMessage, "group.protocol=classic")
		}
		require.Equal(t, 1, strings.Count(b.log.String(), "group.protocol=classic"))
	})
}

func TestRefusalOfTransactionsIsLogged(t *testing.T) {
	inBubble(t, Policy{}, func(t *testing.T, b *broker) {
		wiretest.Do[kmsg.Response](b.dial(), &kmsg.FindCoordinatorRequest{Version: 2, CoordinatorKey: "x", CoordinatorType: transactionCoordinator})
		wiretest.Do[kmsg.Response](b.dial(), &kmsg.InitProducerIDRequest{TransactionalID: new("x")})
		require.Equal(t, 2, strings.Count(b.log.String(), "remove transactional.id"))
	})
}
