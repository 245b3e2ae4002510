package remote_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow/furrowtest"
	"github.com/furrow/furrow/kafka"
	"github.com/furrow/furrow/remote"
)

func TestASeedThatNeverAnswersHoldsNothingUp(t *testing.T) {
	live := listen(t, furrowtest.New(t), kafka.Options{}).Address()
	const silent = "127.0.0.1:1"
	gaveUp := make(chan error, 16)
	options := remote.Options{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == live {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		<-ctx.Done()
		gaveUp <- ctx.Err()
		return nil, ctx.Err()
	}}

	b, err := remote.Dial(t.Context(), []string{silent, live}, options)
	require.NoError(t, err)
	require.NoError(t, b.Health())
	require.NoError(t, b.Close())

	for len(gaveUp) > 0 {
		require.ErrorIs(t, <-gaveUp, context.Canceled, "the dial was waited out")
	}
}

func TestSeedsThatAllFailGiveTheCause(t *testing.T) {
	refuse := remote.Options{Dial: func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }}
	_, err := remote.Dial(t.Context(), []string{"127.0.0.1:1", "127.0.0.1:2"}, refuse)
	require.ErrorIs(t, err, net.ErrClosed)
}
