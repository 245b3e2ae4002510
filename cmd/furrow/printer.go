package main

import (
	"errors"
	"os"

	"github.com/furrow/furrow"
)

const printBufferBytes = 64 << 10

// errEnough says that a printer has printed as many records as were asked for.
var errEnough = errors.New("enough records")

// printer writes a line to standard output for each record. It is not safe for
// concurrent use.
type printer struct {
	// format appends a record's line, without its end.
	format func(dst []byte, r *furrow.Record) []byte
	// left is how many more records to print, or negative for no limit.
	left   int64
	buffer []byte
}

// newPrinter prints values, or whole records as JSON lines. Values go to a pipe
// or a file exactly as they are stored.
func newPrinter(jsonl bool, limit int64) *printer {
	p := &printer{left: limit, format: func(dst []byte, r *furrow.Record) []byte { return append(dst, r.Value...) }}
	if jsonl {
		p.format = appendJSON
	} else if isTerminal(os.Stdout) {
		p.format = func(dst []byte, r *furrow.Record) []byte { return appendEscaped(dst, r.Value) }
	}
	return p
}

// print buffers records, up to the limit. It returns errEnough once that is reached.
func (p *printer) print(records ...furrow.Record) error {
	if p.left >= 0 {
		records = records[:min(int64(len(records)), p.left)]
		p.left -= int64(len(records))
	}
	for i := range records {
		if p.buffer = append(p.format(p.buffer, &records[i]), '\n'); len(p.buffer) >= printBufferBytes {
			if err := p.flush(); err != nil {
				return err
			}
		}
	}
	if p.left == 0 {
		return errEnough
	}
	return nil
}

func (p *printer) flush() (err error) {
	if len(p.buffer) > 0 {
		_, err = os.Stdout.Write(p.buffer)
		p.buffer = p.buffer[:0]
	}
	return err
}
