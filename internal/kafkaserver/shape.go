package kafkaserver

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
)

// countElements returns how many array elements a request's body holds.
//
// kmsg allocates for an array as soon as it has read the length, which it only
// checks against the bytes that are left. A frame could so claim a hundred times
// its size in memory. Hence we first walk the body by its shape, which lists the
// fields up to the last array: a digit is that many bytes, s a string, b a byte
// string, and [...] an array.
func countElements(shape string, body []byte) (int, error) {
	w := walkShape(shape, body)
	return w.elements, w.err()
}

type shapeWalk struct {
	reader   kbin.Reader
	elements int
}

func walkShape(shape string, data []byte) shapeWalk {
	w := shapeWalk{reader: kbin.Reader{Src: data}}
	w.fields(shape)
	return w
}

func (w *shapeWalk) err() error {
	switch {
	case w.elements > maxElements:
		return fmt.Errorf("more than the limit of %d topics, partitions and other elements", maxElements)
	case !w.reader.Ok():
		return fmt.Errorf("%w: the body is cut short", errMalformed)
	}
	return nil
}

func (w *shapeWalk) fields(shape string) {
	for i := 0; i < len(shape); i++ {
		switch field := shape[i]; field {
		case 's':
			w.reader.Span(max(int(w.reader.Int16()), 0))
		case 'b':
			w.reader.Span(max(int(w.reader.Int32()), 0))
		case '[':
			end := i + closingBracket(shape[i:])
			for left := w.reader.Int32(); left > 0 && w.reader.Ok() && w.elements <= maxElements; left-- {
				w.elements++
				w.fields(shape[i+1 : end])
			}
			i = end
		default:
			w.reader.Span(int(field - '0'))
		}
	}
}

func closingBracket(shape string) int {
	for i, depth := 0, 0; ; i++ {
		switch shape[i] {
		case '[':
			depth++
		case ']':
			if depth--; depth == 0 {
				return i
			}
		}
	}
}
