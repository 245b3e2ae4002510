package kafkaserver

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/furrow/furrow/fault"
)

// listGroups answers with no groups where it is not the coordinator: clients
// ask every broker, and add up the answers.
func (c *connection) listGroups(_ *call, _ *kmsg.ListGroupsRequest) kmsg.Response {
	response := kmsg.NewPtrListGroupsResponse()
	if errors.Is(c.coordinator.Serving(), fault.ErrNotLeader) {
		return response
	}
	summaries, err := c.coordinator.List()
	response.ErrorCode = groupCodes.code(err)
	for _, summary := range summaries {
		if c.checkGroupAccess(Describe, summary.Name) == nil {
			d, _ := c.groups.describe(summary.Name)
			response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{
				Group: summary.Name, ProtocolType: cmp.Or(d.ProtocolType, consumerProtocol),
			})
		}
	}
	return response
}
