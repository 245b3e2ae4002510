package message_test

import (
	"fmt"
	"log"
	"time"

	"github.com/furrow/furrow/message"
)

func Example() {
	var encoder message.Encoder
	encoder.Reset(message.Encoding{Compression: message.CompressionLZ4}, 40, time.Now())
	for _, value := range []string{"placed", "paid", "shipped"} {
		if err := encoder.Add(&message.Message{Key: []byte("order-7"), Value: []byte(value)}); err != nil {
			log.Fatal(err)
		}
	}
	data, err := encoder.Finish()
	if err != nil {
		log.Fatal(err)
	}

	var decoder message.Decoder
	var r message.Record
	for decoder.Reset(data, 41); decoder.Next(&r); {
		fmt.Printf("%d %s %s\n", r.Offset, r.Key, r.Value)
	}
	if err := decoder.Err(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 41 order-7 paid
	// 42 order-7 shipped
}
