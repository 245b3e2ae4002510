package topic_test

import (
	"bytes"
	"fmt"

	"github.com/furrow/furrow/message"
	"github.com/furrow/furrow/topic"
)

func ExampleConfig_Validate() {
	fmt.Println(topic.Config{Partitions: 4, Compression: message.CompressionZstd}.Validate())
	fmt.Println(topic.Config{Replicas: 3, MinInSync: 4}.Validate())
	// Output:
	// <nil>
	// invalid argument: minimum of in-sync replicas is 4, and must be from 1 to 3
}

// Keys such as "acme/42" are placed by their first part alone, which keeps all
// of a tenant's messages in order.
func ExamplePartitionerFunc() {
	hash := topic.Hash()
	byTenant := topic.PartitionerFunc(func(m message.Message, partitions int) (int, error) {
		m.Key, _, _ = bytes.Cut(m.Key, []byte("/"))
		return hash.Partition(m, partitions)
	})
	fmt.Println(byTenant.Partition(message.Message{Key: []byte("abc/1")}, 12))
	fmt.Println(byTenant.Partition(message.Message{Key: []byte("abc/2")}, 12))
	// Output:
	// 3 <nil>
	// 3 <nil>
}
