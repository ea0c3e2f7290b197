// The workloads on Go's own runtime. README.md defines each one.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var workloads = map[string]func() float64{
	"spawn": spawn, "skynet": skynet, "yield": yield, "pingpong": pingpong,
	"ring": ring, "mpmc": mpmc, "select": fanIn, "mutex": mutex, "timers": timers,
	"parallel": parallel, "pipeline": pipeline, "echo": echo, "proxy": proxy, "churn": churn, "sleep": sleep,
	"announced": blocked, "blocked": blocked, "hog": hog, "memory": memory, "alive": alive, "single": single,
	"serve": advertise, "fanout": fanOut, "crawler": crawler, "chat": chat, "cache": cache, "batcher": batcher,
}

// scale is how many times the usual number of goroutines, timers or connections there are to be.
var scale = 1

func main() {
	if len(os.Args) > 2 {
		scale = must(strconv.Atoi(os.Args[2]))
	}
	result := make(chan float64)
	go func() { result <- workloads[os.Args[1]]() }()
	fmt.Printf("%.1f\n", <-result)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expect(got, want int) {
	if got != want {
		panic(fmt.Sprintf("got %d, want %d", got, want))
	}
}

func nsPer(ops int, body func()) float64 {
	start := time.Now()
	body()
	return float64(time.Since(start).Nanoseconds()) / float64(ops)
}

// fork runs body(0..n) on n goroutines and waits for them all.
func fork(n int, body func(int)) {
	var wg sync.WaitGroup
	wg.Add(n)
	for i := range n {
		go func() { body(i); wg.Done() }()
	}
	wg.Wait()
}

func spawn() float64 {
	var ran atomic.Int64
	ns := nsPer(1_000_000, func() {
		for range 1000 / scale {
			fork(1000*scale, func(int) { ran.Add(1) })
		}
	})
	expect(int(ran.Load()), 1_000_000)
	return ns
}

func skynetNode(parent chan int, first, size int) {
	if size == 1 {
		parent <- first
		return
	}
	children, sum := make(chan int, 10), 0
	for i := range 10 {
		go skynetNode(children, first+i*size/10, size/10)
	}
	for range 10 {
		sum += <-children
	}
	parent <- sum
}

func skynet() float64 {
	return nsPer(1_111_111, func() {
		root := make(chan int, 1)
		go skynetNode(root, 0, 1_000_000)
		expect(<-root, 499_999_500_000)
	})
}

func yield() float64 {
	return nsPer(5_000_000, func() {
		fork(100*scale, func(int) {
			for range 50_000 / scale {
				runtime.Gosched()
			}
		})
	})
}

// circle passes a counter round n goroutines over rendezvous channels.
func circle(n, laps int) float64 {
	head := make(chan int)
	tail := head
	for range n - 1 {
		in, out := tail, make(chan int)
		go func() {
			for v := range in {
				out <- v + 1
			}
		}()
		tail = out
	}
	return nsPer(n*laps, func() {
		v := 0
		for range laps {
			head <- v + 1
			v = <-tail
		}
		expect(v, n*laps)
	})
}

func pingpong() float64 { return circle(2, 1_000_000) }
func ring() float64     { return circle(1000*scale, 2000/scale) }

func mpmc() float64 {
	var sum atomic.Int64
	ch := make(chan int, 128)
	ns := nsPer(4_000_000, func() {
		fork(8, func(id int) {
			local := 0
			for i := range 1_000_000 {
				if id < 4 {
					ch <- i
				} else {
					local += <-ch
				}
			}
			sum.Add(int64(local))
		})
	})
	expect(int(sum.Load()), 4*499_999_500_000)
	return ns
}

func fanIn() float64 {
	var chs [4]chan int
	return nsPer(2_000_000, func() {
		for c := range chs {
			chs[c] = make(chan int, 16)
			go func() {
				for i := range 500_000 {
					chs[c] <- i
				}
			}()
		}
		sum := 0
		for range 2_000_000 {
			select {
			case v := <-chs[0]:
				sum += v
			case v := <-chs[1]:
				sum += v
			case v := <-chs[2]:
				sum += v
			case v := <-chs[3]:
				sum += v
			}
		}
		expect(sum, 4*124_999_750_000)
	})
}

// work is a chain of dependent steps, about 2 ns each. It never maps nonzero to zero.
//
//go:noinline
func work(x uint64, steps int) uint64 {
	for range steps {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
	}
	return x
}

func mutex() float64 {
	var lock sync.Mutex
	count := 0
	ns := nsPer(3_200_000, func() {
		fork(64, func(id int) {
			x := uint64(id + 1)
			for range 50_000 {
				x = work(x, 50)
				lock.Lock()
				count += int(min(x, 1))
				lock.Unlock()
			}
		})
	})
	expect(count, 3_200_000)
	return ns
}

func parallel() float64 {
	return nsPer(40_000, func() {
		for range 2000 {
			fork(20, func(id int) { expect(int(min(work(uint64(id+1), 10_000), 1)), 1) })
		}
	})
}

func pipeline() float64 {
	head := make(chan uint64, 16)
	tail := head
	for range 4 {
		in, out := tail, make(chan uint64, 16)
		go func() {
			for v := range in {
				out <- work(v, 2500)
			}
		}()
		tail = out
	}
	return nsPer(40_000, func() {
		go func() {
			for i := range uint64(40_000) {
				head <- i + 1
			}
		}()
		for range 40_000 {
			expect(int(min(<-tail, 1)), 1)
		}
	})
}

func cpuNs() float64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano() + usage.Stime.Nano())
}

func timers() float64 {
	before := cpuNs()
	fork(10_000*scale, func(id int) {
		for i := range 100 / scale {
			time.Sleep(time.Duration((1+(id+i)%10)*scale) * time.Millisecond)
		}
	})
	return (cpuNs() - before) / 1_000_000
}

// serve accepts on a loopback port and gives each connection a goroutine.
func serve(handle func(*net.TCPConn)) string {
	listener := must((&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", "127.0.0.1:0"))
	go func() {
		for {
			go handle(must(listener.Accept()).(*net.TCPConn))
		}
	}()
	return listener.Addr().String()
}

func dial(addr string) *net.TCPConn {
	return must((&net.Dialer{KeepAlive: -1}).Dial("tcp", addr)).(*net.TCPConn)
}

func pump(from, to *net.TCPConn) {
	buf := make([]byte, 4096)
	for {
		n, err := from.Read(buf)
		if err != nil {
			to.CloseWrite()
			return
		}
		must(to.Write(buf[:n]))
	}
}

func echoServer() string { return serve(func(c *net.TCPConn) { pump(c, c); c.Close() }) }

func clients(addr string, n, dials, trips int) float64 {
	return nsPer(n*dials*trips, func() {
		fork(n, func(int) {
			out, in := make([]byte, 64), make([]byte, 64)
			for range dials {
				conn := dial(addr)
				for i := range trips {
					out[63] = byte(i + 1)
					must(conn.Write(out))
					must(io.ReadFull(conn, in))
					expect(int(in[63]), int(out[63]))
				}
				conn.Close()
			}
		})
	})
}

func echo() float64   { return clients(echoServer(), 100*scale, 1, 1000/scale) }
func churn() float64  { return clients(echoServer(), 20, 250, 1) }
func single() float64 { return clients(echoServer(), 1, 1, 20_000) }

// advertise tells `load` where an echo server is, and waits for it to end this process.
func advertise() float64 {
	fmt.Println(echoServer())
	time.Sleep(time.Minute)
	panic("no load came")
}

func proxy() float64 {
	backend := echoServer()
	return clients(serve(func(down *net.TCPConn) {
		up := dial(backend)
		go pump(down, up)
		pump(up, down)
	}), 100, 1, 500)
}

// lateness sleeps n times and returns how late each wake-up was, sorted, in µs.
func lateness(n int, nap time.Duration) []float64 {
	late := make([]float64, n)
	for i := range late {
		start := time.Now()
		time.Sleep(nap)
		late[i] = float64((time.Since(start) - nap).Nanoseconds()) / 1000
	}
	slices.Sort(late)
	return late
}

func sleep() float64 { return lateness(500, 200*time.Microsecond)[250] }

// disturbed is the worst lateness of a 1 ms sleeper beside four runs of nuisance.
func disturbed(nuisance func()) float64 {
	for range 4 {
		go func() { time.Sleep(20 * time.Millisecond); nuisance() }()
	}
	return lateness(100, time.Millisecond)[99]
}

func blocked() float64 {
	return disturbed(func() { syscall.Nanosleep(&syscall.Timespec{Nsec: 400e6}, nil) })
}

func hog() float64 {
	return disturbed(func() {
		for start := time.Now(); time.Since(start) < 400*time.Millisecond; {
		}
	})
}

// footprint is resident memory plus page tables, in bytes.
func footprint() (bytes float64) {
	for lines := bufio.NewScanner(must(os.Open("/proc/self/status"))); lines.Scan(); {
		if f := strings.Fields(lines.Text()); len(f) > 1 && (f[0] == "VmRSS:" || f[0] == "VmPTE:") {
			bytes += 1024 * must(strconv.ParseFloat(f[1], 64))
		}
	}
	return bytes
}

func memory() float64 {
	before := footprint()
	park(25_000)
	return (footprint() - before) / 25_000
}

func alive() float64 { return nsPer(100_000, func() { park(100_000) }) }

// park returns once n new goroutines have started. They wait for ever.
func park(n int64) {
	var started atomic.Int64
	gate := make(chan int)
	for range n {
		go func() { started.Add(1); <-gate }()
	}
	for started.Load() < n {
		time.Sleep(time.Millisecond)
	}
}
