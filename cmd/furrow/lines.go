package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	chunkBytes    = 64 << 10 // what a pipe holds
	chunkCount    = 16
	byteOrderMark = "\ufeff"
)

// lineReader hands out the lines of its input in groups: whatever has arrived
// since the last call. So a fast writer gets large batches, and a slow one never
// waits for a batch to fill.
type lineReader struct {
	full  chan chunk
	empty chan []byte
	// maxLineBytes bounds the memory that a line without an end can take.
	maxLineBytes int

	buffer []byte
	at     int   // where the next line starts in buffer
	plain  int   // buffer[at:plain] is known to hold no line end
	err    error // what follows buffer
	// number is the number of the last line that next passed, counting from 1.
	number    int64
	readBytes int64
}

type chunk struct {
	data []byte
	err  error
}

// newLineReader reads input on a goroutine, which ends with the input or with
// ctx. Nothing can wake it while it is in a read, so nobody waits for it.
func newLineReader(ctx context.Context, input io.Reader, maxLineBytes int) *lineReader {
	r := &lineReader{full: make(chan chunk, chunkCount), empty: make(chan []byte, chunkCount), maxLineBytes: maxLineBytes}
	for range chunkCount {
		r.empty <- make([]byte, chunkBytes)
	}
	go func() {
		input := asUTF8(input)
		for err := error(nil); err == nil; {
			select {
			case <-ctx.Done():
				return
			case data := <-r.empty:
				var n int
				n, err = input.Read(data[:chunkBytes])
				r.full <- chunk{data[:n], err}
			}
		}
	}()
	return r
}

// asUTF8 converts UTF-16 that has a byte-order mark, as PowerShell writes it.
// Other input bypasses the converter, which would hold back a short first line.
func asUTF8(input io.Reader) io.Reader {
	buffered := bufio.NewReader(input)
	first, err := buffered.Peek(1)
	switch {
	case err != nil:
		return failedReader{err}
	case first[0] < 0xfe:
		return buffered
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}

// failedReader repeats an error: a terminal gives its end of input only once.
type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// fill waits for more input, and takes all that has arrived. It overwrites the
// lines that next has returned. After the last line it returns io.EOF.
func (r *lineReader) fill(ctx context.Context) error {
	if r.at > 0 {
		r.buffer = r.buffer[:copy(r.buffer, r.buffer[r.at:])]
		r.at, r.plain = 0, max(r.plain-r.at, 0)
	}
	switch {
	case len(r.buffer) > r.maxLineBytes && r.hasOnlyBareReturns():
		return errBareReturns
	case len(r.buffer) > r.maxLineBytes:
		return fmt.Errorf("the line has over %d bytes, too many for the topic's message limit", r.maxLineBytes)
	case r.err != nil:
		return r.err
	}
	for taken := 0; taken == 0 || taken < chunkCount && len(r.full) > 0; taken++ {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case c := <-r.full:
			r.buffer, r.err = append(r.buffer, c.data...), c.err
			r.readBytes += int64(len(c.data))
			r.empty <- c.data
		}
	}
	if errors.Is(r.err, io.EOF) && len(r.buffer) > 0 && r.buffer[len(r.buffer)-1] != '\n' {
		if r.hasOnlyBareReturns() {
			return errBareReturns
		}
		r.buffer = append(r.buffer, '\n')
	}
	return nil
}

var errBareReturns = errors.New(`the input's lines end in a bare carriage return: convert it with tr '\r' '\n'`)

// hasOnlyBareReturns reports whether the input so far has lines, but no line feed.
func (r *lineReader) hasOnlyBareReturns() bool {
	return r.number == 0 && bytes.IndexByte(r.buffer, '\n') < 0 && bytes.IndexByte(bytes.TrimRight(r.buffer, "\r"), '\r') >= 0
}

// next returns the next whole line that is not blank, without its line end, or
// nil if none has arrived.
func (r *lineReader) next() []byte {
	for {
		from := max(r.at, r.plain)
		length := bytes.IndexByte(r.buffer[from:], '\n')
		// A line that is too long stays, for fill to refuse however it arrived.
		if length < 0 || from+length-r.at > r.maxLineBytes {
			r.plain = len(r.buffer)
			return nil
		}
		line := r.buffer[r.at : from+length]
		r.at = from + length + 1
		r.number++
		if len(line) > 0 && line[len(line)-1] == '\r' {
			line = line[:len(line)-1]
		}
		// Any line can have a mark, when files were joined with cat.
		if len(line) > 0 && line[0] == byteOrderMark[0] {
			line = bytes.TrimPrefix(line, []byte(byteOrderMark))
		}
		if len(line) > 0 && (line[0] > ' ' || len(bytes.Trim(line, " \t\r")) > 0) {
			return line
		}
	}
}
