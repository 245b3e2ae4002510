package replication

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/furrow/furrow/fault"
)

// Memory is the [Transport] within one process, for tests: nodes that share a
// Memory reach each other, and any string is an address. It opens no port, and
// works on the fake clock of [testing/synctest]. The zero value is ready to use.
type Memory struct {
	mutex     sync.Mutex
	listeners map[string]*memoryListener
}

// Listen implements [Transport].
func (m *Memory) Listen(address string) (net.Listener, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.listeners[address] != nil {
		return nil, fmt.Errorf("listen at %q: the address is in use: %w", address, fault.ErrConflict)
	}
	if m.listeners == nil {
		m.listeners = make(map[string]*memoryListener)
	}
	listener := &memoryListener{
		network: m, address: memoryAddress(address),
		incoming: make(chan net.Conn), closed: make(chan struct{}),
	}
	m.listeners[address] = listener
	return listener, nil
}

// Dial implements [Transport].
func (m *Memory) Dial(ctx context.Context, address string) (net.Conn, error) {
	m.mutex.Lock()
	listener := m.listeners[address]
	m.mutex.Unlock()
	if listener != nil {
		near, far := net.Pipe()
		select {
		case listener.incoming <- far:
			return near, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-listener.closed:
		}
	}
	return nil, fmt.Errorf("dial %q: nothing listens there", address)
}

type memoryListener struct {
	network  *Memory
	address  memoryAddress
	incoming chan net.Conn
	closed   chan struct{}
}

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) Close() error {
	l.network.mutex.Lock()
	defer l.network.mutex.Unlock()
	if l.network.listeners[string(l.address)] != l {
		return net.ErrClosed
	}
	delete(l.network.listeners, string(l.address))
	close(l.closed)
	return nil
}

func (l *memoryListener) Addr() net.Addr { return l.address }

type memoryAddress string

func (memoryAddress) Network() string  { return "memory" }
func (a memoryAddress) String() string { return string(a) }
