package main

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/kafka"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve -d DIR [--listen ADDR] [--node-id N --peers 1=ADDR,2=ADDR,3=ADDR]",
		Short: "Serve a store to Kafka's clients",
		Long: `Serve a store to Kafka's clients, making it if it is missing.

Prints the address once clients can connect, and stops cleanly on SIGTERM or an
interrupt. An address beyond loopback needs --users, --tls-client-ca or
--allow-unauthenticated. Every client that gets in may do anything.

With --node-id the store is a node of a cluster. Give every node the same
--peers; the cluster forms once all of them have started.`,
		Example: `  furrow serve -d data
  furrow serve -d data --listen :9093 --advertise log.example:9093 \
      --tls-cert log.pem --tls-key log.key --users users.txt
  furrow serve -d node1 --listen 127.0.0.1:9091 --node-id 1 \
      --peers 1=127.0.0.1:7001,2=127.0.0.1:7002,3=127.0.0.1:7003`,
		Args: arguments(),
	}
	store := new(target)
	cmd.Flags().StringVarP(&store.dir, "dir", "d", "", "the store's `DIR`")
	cobra.CheckErr(cmd.MarkFlagDirname("dir"))
	listener, node := addListenerFlags(cmd), addNodeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options, err := listener.load()
		if err != nil {
			return err
		}
		if nodeOptions, err := node.load(cmd); err != nil {
			return err
		} else if nodeOptions.NodeID != 0 {
			return serveNode(cmd, store.dir, nodeOptions, options)
		}
		return store.with(cmd, creating, func(ctx context.Context, broker *furrow.Broker) error {
			l, err := kafka.Listen(broker, options)
			if err != nil {
				return err
			}
			return errors.Join(announce(ctx, cmd, l.Address()), l.Close())
		})
	}
	return cmd
}

// announce prints the address, and waits for the signal to stop.
func announce(ctx context.Context, cmd *cobra.Command, address string) error {
	if _, err := fmt.Fprintln(cmd.OutOrStdout(), address); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// listenerFlags holds the flags that become a [kafka.Options].
type listenerFlags struct {
	options                                           kafka.Options
	certificateFile, keyFile, clientCAFile, usersFile string
}

func addListenerFlags(cmd *cobra.Command) *listenerFlags {
	f := new(listenerFlags)
	flags := cmd.Flags()
	flags.StringVar(&f.options.Address, "listen", "127.0.0.1:9092", "listen for clients on `ADDR`; port 0 picks a free one")
	flags.StringVar(&f.options.AdvertisedAddress, "advertise", "", "tell clients to use `HOST:PORT` (default: the address they connected to)")
	flags.StringVar(&f.certificateFile, "tls-cert", "", "use TLS, with the certificate chain in this PEM `FILE`")
	flags.StringVar(&f.keyFile, "tls-key", "", "the certificate's key, in a PEM `FILE`")
	flags.StringVar(&f.clientCAFile, "tls-client-ca", "", "require a client certificate from an authority in this PEM `FILE`")
	flags.StringVar(&f.usersFile, "users", "", "require SASL PLAIN, with a line USER:PASSWORD for each user in `FILE`")
	flags.BoolVar(&f.options.AllowUnauthenticated, "allow-unauthenticated", false, "listen beyond loopback although anyone can connect")
	addFlag(cmd, &f.options.MaxConnections, "max-connections", atLeast(1), "at most `N` open connections (default 1024)")
	addFlag(cmd, &f.options.MaxRequestBytes, "max-request-bytes", parseBytes[int], "the `SIZE` of the largest request (default 100MiB)")
	addFlag(cmd, &f.options.MaxInFlightBytes, "max-in-flight-bytes", parseBytes[int64], "the `SIZE` of all requests and replies under way (default 512MiB)")
	addFlag(cmd, &f.options.IdleTimeout, "idle-timeout", parseDuration, "close a connection that is idle for this `DURATION` (default 10m)")
	return f
}

// load reads the files that the flags name.
func (f *listenerFlags) load() (options kafka.Options, err error) {
	options = f.options
	switch {
	case (f.certificateFile == "") != (f.keyFile == ""):
		return options, usagef("--tls-cert and --tls-key go together")
	case f.certificateFile == "" && (f.usersFile != "" || f.clientCAFile != ""):
		return options, usagef("--users and --tls-client-ca need --tls-cert and --tls-key")
	case f.certificateFile == "":
		return options, nil
	}
	if options.TLS, err = f.loadTLS(); err != nil || f.usersFile == "" {
		return options, err
	}
	accounts, err := loadUsers(f.usersFile)
	options.Authenticate = accounts.authenticate
	return options, err
}

func (f *listenerFlags) loadTLS() (config *tls.Config, err error) {
	config = new(tls.Config)
	if config.Certificates, err = loadCertificate(f.certificateFile, f.keyFile); err == nil && f.clientCAFile != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = loadAuthorities(f.clientCAFile)
	}
	return config, err
}

func loadCertificate(certificateFile, keyFile string) ([]tls.Certificate, error) {
	chain, chainErr := readText(certificateFile)
	key, keyErr := readText(keyFile)
	if err := errors.Join(chainErr, keyErr); err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair([]byte(chain), []byte(key))
	if err != nil {
		return nil, fmt.Errorf("%q with %q: %w", certificateFile, keyFile, err)
	}
	return []tls.Certificate{certificate}, nil
}

func loadAuthorities(path string) (*x509.CertPool, error) {
	authorities, err := readText(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(authorities)) {
		return nil, fmt.Errorf("%q holds no PEM certificate", path)
	}
	return pool, nil
}

// readText drops the byte order mark that some editors put first.
func readText(path string) (string, error) {
	data, err := os.ReadFile(path)
	return strings.TrimPrefix(string(data), "\ufeff"), err
}

// users holds a hash of each password, so that a comparison takes the same time
// whatever their lengths.
type users map[string][sha256.Size]byte

// loadUsers never quotes a line, which may be a password.
func loadUsers(path string) (users, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	if strings.Contains(text, "\x00") {
		return nil, fmt.Errorf("%q is not UTF-8 text", path)
	}
	accounts := users{}
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		user, password, _ := strings.Cut(line, ":")
		user, password = strings.TrimSpace(user), strings.TrimSpace(password)
		if user == "" || password == "" {
			return nil, fmt.Errorf("%q line %d: want USER:PASSWORD", path, i+1)
		}
		if _, repeated := accounts[user]; repeated {
			return nil, fmt.Errorf("%q line %d: user %q comes twice", path, i+1, user)
		}
		accounts[user] = sha256.Sum256([]byte(password))
	}
	if len(accounts) == 0 {
		return nil, fmt.Errorf("%q names no user", path)
	}
	return accounts, nil
}

func (u users) authenticate(_ context.Context, user, password string) error {
	want, known := u[user]
	got := sha256.Sum256([]byte(password))
	if subtle.ConstantTimeCompare(want[:], got[:]) != 1 || !known {
		return errors.New("wrong user or password")
	}
	return nil
}
