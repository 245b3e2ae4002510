package kafkaserver

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/furrow/furrow/fault"
	"github.com/furrow/furrow/topic"
)

// alterConfigs gives every setting that the request leaves out its default, as
// Kafka does.
func (c *connection) alterConfigs(_ *call, request *kmsg.AlterConfigsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(c.ctx, defaultTimeout)
	defer cancel()
	response := kmsg.NewPtrAlterConfigsResponse()
	for _, resource := range request.Resources {
		err := errOnlyTopics
		if resource.ResourceType == kmsg.ConfigResourceTypeTopic {
			err = c.alterTopic(ctx, resource.ResourceName, request.ValidateOnly, func(config *topic.Config) (err error) {
				*config = topic.Config{Partitions: config.Partitions, Replicas: config.Replicas}
				for _, setting := range resource.Configs {
					err = cmp.Or(err, setConfig(config, setting.Name, setting.Value))
				}
				return err
			})
		}
		answer := kmsg.AlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = adminCodes.explain(err)
		response.Resources = append(response.Resources, answer)
	}
	return response
}

func (c *connection) incrementalAlterConfigs(_ *call, request *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(c.ctx, defaultTimeout)
	defer cancel()
	response := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for _, resource := range request.Resources {
		err := errOnlyTopics
		if resource.ResourceType == kmsg.ConfigResourceTypeTopic {
			err = c.alterTopic(ctx, resource.ResourceName, request.ValidateOnly, func(config *topic.Config) (err error) {
				for _, setting := range resource.Configs {
					err = cmp.Or(err, applyConfig(config, &setting))
				}
				if config.Sync == topic.SyncDefault {
					config.Sync = topic.SyncAlways // or the resolved interval beside it would be refused
				}
				return err
			})
		}
		answer := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = adminCodes.explain(err)
		response.Resources = append(response.Resources, answer)
	}
	return response
}

func applyConfig(config *topic.Config, setting *kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	switch setting.Op {
	case kmsg.IncrementalAlterConfigOpSet:
		return setConfig(config, setting.Name, setting.Value)
	case kmsg.IncrementalAlterConfigOpDelete:
		return setConfig(config, setting.Name, nil)
	default:
		return fmt.Errorf("%w: %.80q can be set or deleted, but not appended to or subtracted from", fault.ErrInvalid, setting.Name)
	}
}

func (c *connection) alterTopic(ctx context.Context, name string, validateOnly bool, change func(*topic.Config) error) error {
	if err := cmp.Or(c.checkTopic(Alter, name), ctx.Err()); err != nil {
		return err
	}
	return c.cluster.AlterTopic(ctx, name, change, validateOnly)
}
