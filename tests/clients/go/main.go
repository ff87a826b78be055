// An application that uses go-redis.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"
)

const pause = 100 * time.Millisecond

var tuned = net.Dialer{
	Timeout:         2 * time.Second,
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second},
	Control: func(_, _ string, socket syscall.RawConn) error {
		var refused error
		err := socket.Control(func(fd uintptr) {
			refused = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 2500)
		})
		return errors.Join(err, refused)
	},
}

func repeat(role string, between time.Duration, step func() error) {
	for {
		switch err := step(); {
		case err == nil:
			fmt.Println(role, "ok")
			time.Sleep(between)
		case !errors.Is(err, redis.Nil):
			kind := "error"
			if _, isReply := errors.AsType[redis.Error](err); isReply {
				kind = "reply"
			}
			fmt.Println(role, kind, err)
			time.Sleep(pause)
		}
	}
}

func cluster(host, settings, key string) {
	options := redis.ClusterOptions{Addrs: []string{net.JoinHostPort(host, "6379")}}
	if settings == "tuned" {
		options.Dialer = tuned.DialContext
	}
	client := redis.NewClusterClient(&options)
	repeat("commands", pause, func() (err error) {
		for _, tag := range "abcd" {
			err = errors.Join(err, client.Incr(context.Background(), fmt.Sprintf("{%c}%s", tag, key)).Err())
		}
		return err
	})
}

func main() {
	host, settings, key := os.Args[2], os.Args[3], os.Args[4]
	if os.Args[1] == "go-redis-cluster" {
		cluster(host, settings, key)
		return
	}
	options := redis.Options{Addr: net.JoinHostPort(host, "6379")}
	var channel []redis.ChannelOption
	if settings == "tuned" {
		options.Dialer = tuned.DialContext
		// Its ping would start the kernel's timeout anew.
		channel = append(channel, redis.WithChannelHealthCheckInterval(0))
	}
	client, ctx := redis.NewClient(&options), context.Background()

	go repeat("commands", pause, func() error { return client.Incr(ctx, key+":count").Err() })
	go repeat("blocking", 0, func() error { return client.BLPop(ctx, time.Second, key).Err() })
	for range client.Subscribe(ctx, "news").Channel(channel...) {
		fmt.Println("subscriber ok")
	}
}
