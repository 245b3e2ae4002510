package kafkaserver

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// apiVersions answers a version that is too new in the layout of version 0, so
// that the client can try a lower one.
func (c *connection) apiVersions(call *call, _ *kmsg.ApiVersionsRequest) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	keys := slices.Sorted(maps.Keys(c.apis))
	if version := call.header.version; version >= 0 && version <= call.api.maxVersion {
		response.Version = version
	} else {
		response.ErrorCode = kerr.UnsupportedVersion.Code
		keys = []int16{call.header.key}
	}
	for _, key := range keys {
		response.ApiKeys = append(response.ApiKeys, kmsg.ApiVersionsResponseApiKey{
			ApiKey: key, MinVersion: c.apis[key].minVersion, MaxVersion: c.apis[key].maxVersion,
		})
	}
	return response
}
