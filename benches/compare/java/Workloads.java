import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.atomic.AtomicInteger;

/** Some of the workloads on Java's virtual threads. README.md defines each one. */
public class Workloads {
    interface Body {
        void run(int id) throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        // A timed workload runs twice, so that the figure is that of compiled code.
        var task = new FutureTask<>(() -> {
            if (!arguments[0].equals("memory")) run(arguments[0]);
            return run(arguments[0]);
        });
        Thread.startVirtualThread(task);
        System.out.println(task.get());
    }

    static double run(String workload) throws Exception {
        return switch (workload) {
            case "spawn" -> spawn();
            case "pingpong" -> pingpong();
            case "echo" -> echo();
            case "memory" -> memory();
            default -> throw new IllegalArgumentException("no workload " + workload);
        };
    }

    static Thread go(int id, Body body) {
        return Thread.startVirtualThread(() -> {
            try {
                body.run(id);
            } catch (Exception failure) {
                failure.printStackTrace();
                System.exit(1);
            }
        });
    }

    static void fork(int count, Body body) throws InterruptedException {
        var threads = new Thread[count];
        for (int id = 0; id < count; id++) threads[id] = go(id, body);
        for (var thread : threads) thread.join();
    }

    static void expect(int got, int wanted) {
        if (got != wanted) throw new IllegalStateException("got " + got + ", wanted " + wanted);
    }

    static double spawn() throws Exception {
        var ran = new AtomicInteger();
        long start = System.nanoTime();
        for (int round = 0; round < 1000; round++) fork(1000, id -> ran.incrementAndGet());
        expect(ran.get(), 1_000_000);
        return (System.nanoTime() - start) / 1e6;
    }

    static double pingpong() throws Exception {
        SynchronousQueue<Integer> there = new SynchronousQueue<>(), back = new SynchronousQueue<>();
        go(0, id -> {
            while (true) back.put(there.take() + 1);
        });
        long start = System.nanoTime();
        int value = 0;
        for (int lap = 0; lap < 250_000; lap++) {
            there.put(value + 1);
            value = back.take();
        }
        expect(value, 500_000);
        return (System.nanoTime() - start) / 5e5;
    }

    static double echo() throws Exception {
        var listener = new ServerSocket(0, 1024, InetAddress.getLoopbackAddress());
        go(0, acceptor -> {
            while (true) {
                var socket = listener.accept();
                socket.setTcpNoDelay(true);
                go(0, id -> socket.getInputStream().transferTo(socket.getOutputStream()));
            }
        });
        long start = System.nanoTime();
        fork(100, id -> {
            try (var socket = new Socket(listener.getInetAddress(), listener.getLocalPort())) {
                socket.setTcpNoDelay(true);
                byte[] out = new byte[64], back = new byte[64];
                for (int trip = 1; trip <= 1000; trip++) {
                    out[63] = (byte) trip;
                    socket.getOutputStream().write(out);
                    socket.getInputStream().readNBytes(back, 0, 64);
                    expect(back[63], out[63]);
                }
            }
        });
        return (System.nanoTime() - start) / 1e5;
    }

    /** Resident memory plus page tables, in bytes. */
    static double footprint() throws IOException {
        return Files.readAllLines(Path.of("/proc/self/status")).stream()
            .filter(line -> line.startsWith("VmRSS:") || line.startsWith("VmPTE:"))
            .mapToDouble(line -> Double.parseDouble(line.split("\\s+")[1]) * 1024)
            .sum();
    }

    static double memory() throws Exception {
        CountDownLatch started = new CountDownLatch(25_000), gate = new CountDownLatch(1);
        footprint(); // loads the classes that it needs
        double before = footprint();
        for (int id = 0; id < 25_000; id++) {
            go(id, own -> {
                started.countDown();
                gate.await();
            });
        }
        started.await();
        return (footprint() - before) / 25_000;
    }
}
