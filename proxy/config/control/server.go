package control

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/bitspan/bitspan/internal/controlapi"
)

// Serve answers the operator on listener until ctx ends, and closes it. A
// caller needs a certificate that config has verified.
func (r *Receiver) Serve(ctx context.Context, listener net.Listener, config *tls.Config) error {
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.UnaryInterceptor(requireCertificate))
	controlapi.RegisterControlServer(server, service{receiver: r})
	defer context.AfterFunc(ctx, server.Stop)()
	if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
		return fmt.Errorf("serving --control: %w", err)
	}
	return nil
}

// requireCertificate keeps the API shut under a TLS configuration that asks for none.
func requireCertificate(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if caller, ok := peer.FromContext(ctx); ok {
		if info, ok := caller.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
			return handle(ctx, request)
		}
	}
	return nil, status.Error(codes.Unauthenticated, "this API needs the operator's certificate")
}

type service struct {
	controlapi.UnimplementedControlServer
	receiver *Receiver
}

func (s service) Apply(_ context.Context, snapshot *controlapi.Snapshot) (*controlapi.Status, error) {
	if err := s.receiver.offer(snapshot); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return s.receiver.status(), nil
}

func (s service) GetStatus(context.Context, *controlapi.GetStatusRequest) (*controlapi.Status, error) {
	return s.receiver.status(), nil
}
