package partition_test

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/furrow/furrow/message"
	"github.com/furrow/furrow/partition"
)

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func encode(value string) []byte {
	var encoder message.Encoder
	encoder.Reset(message.Encoding{}, 0, time.Now())
	must(encoder.Add(&message.Message{Value: []byte(value)}))
	data, err := encoder.Finish()
	must(err)
	return data
}

func Example() {
	dir, _ := os.MkdirTemp("", "replicas")
	defer func() { _ = os.RemoveAll(dir) }()
	leader, err := partition.Open(filepath.Join(dir, "a"), partition.Options{})
	must(err)
	defer func() { _ = leader.Close() }()
	follower, err := partition.Open(filepath.Join(dir, "b"), partition.Options{})
	must(err)
	defer func() { _ = follower.Close() }()
	must(leader.Lead(1))
	must(follower.Follow(1, "a"))

	_, next, err := leader.Append(encode("hello"))
	must(err)
	fmt.Println(leader.Offsets())

	batches, err := leader.Fetch(0, 1<<20)
	must(err)
	must(follower.Copy(batches, leader.Epochs()))
	leader.AdvanceHighWatermark(next)
	fmt.Println(leader.Offsets())
	// Output:
	// 0 0 1
	// 0 1 1
}
