package message_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow/message"
)

// eachShape runs a benchmark on runs of 100-byte messages, and reports the time
// for one message.
func eachShape(b *testing.B, run func(b *testing.B, encoding message.Encoding, messages []message.Message)) {
	plain := message.Message{Value: fmt.Appendf(nil, "%100d", 1)}
	withHeaders := message.Message{Value: plain.Value, Headers: []message.Header{{Name: "trace", Value: []byte("0123456789")}}}
	for _, shape := range []struct {
		name     string
		encoding message.Encoding
		message  message.Message
		count    int
	}{
		{"100", message.Encoding{}, plain, 100},
		{"1", message.Encoding{}, plain, 1},
		{"100-headers", message.Encoding{}, withHeaders, 100},
		{"100-v1", message.Encoding{Format: message.FormatV1}, plain, 100},
		{"100-lz4", message.Encoding{Compression: message.CompressionLZ4}, plain, 100},
		{"100-zstd", message.Encoding{Compression: message.CompressionZstd}, plain, 100},
	} {
		b.Run(shape.name, func(b *testing.B) {
			b.ReportAllocs()
			run(b, shape.encoding, slices.Repeat([]message.Message{shape.message}, shape.count))
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*shape.count), "ns/message")
		})
	}
}

func BenchmarkEncoder(b *testing.B) {
	eachShape(b, func(b *testing.B, encoding message.Encoding, messages []message.Message) {
		var encoder message.Encoder
		for b.Loop() {
			encoder.Reset(encoding, 0, now)
			for i := range messages {
				if err := encoder.Add(&messages[i]); err != nil {
					b.Fatal(err)
				}
			}
			if _, err := encoder.Finish(); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkDecoder(b *testing.B) {
	eachShape(b, func(b *testing.B, encoding message.Encoding, messages []message.Message) {
		data := encode(b, encoding, 0, messages...)
		decoder := message.Decoder{ReuseBuffers: true}
		var r message.Record
		read := 0
		for b.Loop() {
			for decoder.Reset(data, 0); decoder.Next(&r); {
				read++
			}
		}
		require.Equal(b, b.N*len(messages), read)
	})
}
