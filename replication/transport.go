package replication

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/furrow/furrow/fault"
)

// Transport connects nodes. Its connections deliver bytes in order and honour
// deadlines; framing, checksums and reconnecting are done above it. Whoever can
// connect can read every topic, so keeping strangers out is its job.
type Transport interface {
	// Listen accepts connections at address. Once closed, the listener's Accept
	// returns an error that matches [net.ErrClosed].
	Listen(address string) (net.Listener, error)
	// Dial connects to the listener at address. The context covers only the dial.
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// TCP is the [Transport] between processes. Its addresses are "host:port". The
// zero value works on loopback only.
type TCP struct {
	// TLS turns on mutual TLS. It needs this node's certificate, and in RootCAs
	// the authority that signs its peers' (ClientCAs, if set, stands in for peers
	// that dial). A peer must present a certificate, whatever ClientAuth says.
	TLS *tls.Config
	// AllowPlaintext permits addresses beyond loopback without TLS. Anyone who
	// can reach the port can then read all messages, stall writes and depose
	// the leader.
	AllowPlaintext bool
}

// Listen implements [Transport].
func (t TCP) Listen(address string) (net.Listener, error) {
	config, err := t.mutualTLS()
	if err != nil {
		return nil, err
	}
	listener, err := (&net.ListenConfig{Control: t.checkAddress}).Listen(context.Background(), "tcp", address)
	if err != nil || config == nil {
		return listener, err
	}
	return tls.NewListener(listener, config), nil
}

// Dial implements [Transport].
func (t TCP) Dial(ctx context.Context, address string) (net.Conn, error) {
	config, err := t.mutualTLS()
	if err != nil {
		return nil, err
	}
	dialer := &net.Dialer{Control: t.checkAddress}
	if config == nil {
		return dialer.DialContext(ctx, "tcp", address)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", address)
}

// checkAddress sees the resolved address, before the socket is bound or connected.
func (t TCP) checkAddress(_, address string, _ syscall.RawConn) error {
	if t.TLS != nil || t.AllowPlaintext {
		return nil
	}
	if resolved, err := netip.ParseAddrPort(address); err == nil && resolved.Addr().IsLoopback() {
		return nil
	}
	return fmt.Errorf("the address is beyond loopback, which needs TLS or AllowPlaintext: %w", fault.ErrInvalid)
}

func (t TCP) mutualTLS() (*tls.Config, error) {
	if t.TLS == nil {
		return nil, nil
	}
	config := t.TLS.Clone()
	if config.RootCAs == nil {
		// The system's roots would let in anyone who owns a domain name.
		return nil, fmt.Errorf("mutual TLS needs the peers' authority in RootCAs: %w", fault.ErrInvalid)
	}
	if config.ClientCAs == nil {
		config.ClientCAs = config.RootCAs
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.MinVersion = max(config.MinVersion, tls.VersionTLS13)
	return config, nil
}
