package log_test

import (
	"fmt"
	"os"

	"github.com/furrow/furrow/log"
	"github.com/furrow/furrow/message"
)

func Example() {
	dir, _ := os.MkdirTemp("", "wal")
	defer func() { _ = os.RemoveAll(dir) }()
	wal, err := log.Open(dir, log.Options{})
	if err != nil {
		panic(err)
	}
	defer func() { _ = wal.Close() }()

	for _, change := range []string{"set x=1", "set y=2", "delete x"} {
		if _, err := wal.Append(message.Message{Value: []byte(change)}); err != nil {
			panic(err)
		}
	}
	// A snapshot now covers the first change.
	if err := wal.DeleteBefore(1); err != nil {
		panic(err)
	}
	for r, err := range wal.Records(wal.Start()) {
		if err != nil {
			panic(err)
		}
		fmt.Println(r.Offset, string(r.Value))
	}
	// Output:
	// 1 set y=2
	// 2 delete x
}
