package redisproxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"

	"github.com/bitspan/bitspan/internal/controlapi"
)

// pushTimeout bounds how long a proxy that does not answer delays the next change.
const pushTimeout = 1500 * time.Millisecond

// delivery is the outcome of one push.
type delivery struct {
	pod string
	// serial is what the proxy holds now. It is 0 if err is set.
	serial uint64
	err    error
}

// push offers snapshot to every running proxy at once. Those that are draining
// get it too, but are not reported.
func push(ctx context.Context, config *tls.Config, snapshot *controlapi.Snapshot, pods []corev1.Pod) []delivery {
	ctx, cancel := context.WithTimeout(ctx, pushTimeout)
	defer cancel()
	outcomes := make([]*delivery, len(pods))
	var pushing sync.WaitGroup
	for i := range pods {
		pod := &pods[i]
		if !running(pod) {
			continue
		}
		pushing.Go(func() {
			serial, err := offer(ctx, config, snapshot, net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(controlPort)))
			if pod.DeletionTimestamp == nil {
				outcomes[i] = &delivery{pod: pod.Name, serial: serial, err: err}
			}
		})
	}
	pushing.Wait()
	var deliveries []delivery
	for _, outcome := range outcomes {
		if outcome != nil {
			deliveries = append(deliveries, *outcome)
		}
	}
	return deliveries
}

// running is true once the proxy has passed its start-up probe.
func running(pod *corev1.Pod) bool {
	for _, c := range pod.Status.ContainerStatuses {
		if c.Name == containerName {
			return c.Started != nil && *c.Started && pod.Status.PodIP != ""
		}
	}
	return false
}

// offer returns the serial that the proxy at addr holds afterwards.
func offer(ctx context.Context, config *tls.Config, snapshot *controlapi.Snapshot, addr string) (uint64, error) {
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy())
	if err != nil {
		return 0, fmt.Errorf("call %s: %w", addr, err)
	}
	defer func() { _ = conn.Close() }()
	proxy := controlapi.NewControlClient(conn)
	status, err := proxy.GetStatus(ctx, &controlapi.GetStatusRequest{})
	if err == nil && status.GetSerial() < snapshot.GetSerial() {
		status, err = proxy.Apply(ctx, snapshot)
	}
	return status.GetSerial(), err
}
