//! The entry points that other crates, and C libraries, really use.

use crate::parking::{gives_one, parks, unix};
use crate::util::*;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

#[test]
fn socket2() {
    let receive = |own: UnixStream| {
        let mut byte = [std::mem::MaybeUninit::uninit()];
        let mut list = [socket2::MaybeUninitSlice::new(&mut byte)];
        assert_eq!(socket2::SockRef::from(&own).recv_vectored(&mut list).unwrap().0, 1);
    };
    parks("recvmsg", unix, receive, gives_one);
}

#[test]
fn mio() {
    let wait = |own: UnixStream| {
        let (mut poll, mut events) = (mio::Poll::new().unwrap(), mio::Events::with_capacity(4));
        let source = &mut mio::unix::SourceFd(&own.as_raw_fd());
        poll.registry().register(source, mio::Token(7), mio::Interest::READABLE).unwrap();
        poll.poll(&mut events, Some(HOUR)).unwrap();
        assert_eq!(events.iter().map(|event| event.token().0).collect::<Vec<_>>(), [7]);
        assert_eq!((&own).read(&mut [0]).unwrap(), 1);
    };
    parks("epoll_wait", unix, wait, gives_one);
}

/// With its feature `use-libc`. Without it, rustix makes the system calls itself.
#[test]
fn rustix() {
    use rustix::event::{PollFd, PollFlags, poll};
    parks("read", unix, |own| assert_eq!(rustix::io::read(&own, &mut [0]), Ok(1)), gives_one);
    let wait = |own: UnixStream| assert_eq!(poll(&mut [PollFd::new(&own, PollFlags::IN)], None), Ok(1));
    parks("ppoll", unix, wait, gives_one);
}

#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
mod c {
    use super::*;
    use crate::support::{c_compiler, in_child};
    use std::ffi::CString;
    use std::io::Write;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    /// The compiler knows the buffers' sizes but not `n`, so it calls the variants that check.
    const SOURCE: &str = "
        #define _GNU_SOURCE
        #include <poll.h>
        #include <sys/socket.h>
        #include <unistd.h>
        __attribute__((constructor)) static void start(void) { usleep(5000); }
        long c_read(int fd, long n) { char b[4]; return read(fd, b, n); }
        long c_recv(int fd, long n) { char b[4]; return recv(fd, b, n, 0); }
        long c_recvfrom(int fd, long n) { char b[4]; return recvfrom(fd, b, n, 0, 0, 0); }
        long c_poll(int fd, long n) { struct pollfd e[1] = {{fd, POLLIN, 0}}; return poll(e, n, -1); }
        long c_ppoll(int fd, long n) { struct pollfd e[1] = {{fd, POLLIN, 0}}; return ppoll(e, n, 0, 0); }
    ";
    const CALLS: [&str; 5] = ["read", "recv", "recvfrom", "poll", "ppoll"];

    /// From a shared library.
    fn load() -> [extern "C" fn(i32, i64) -> i64; 5] {
        let name = format!("gmp-fortified-{}-{}.so", std::process::id(), fastrand::u64(..));
        let (path, mut compiler) = (std::env::temp_dir().join(name), Command::new(c_compiler()));
        compiler.args([
            "-shared",
            "-fPIC",
            "-O2",
            "-U_FORTIFY_SOURCE",
            "-D_FORTIFY_SOURCE=2",
            "-xc",
            "-",
            "-o",
        ]);
        let mut compiler = compiler.arg(&path).stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(SOURCE.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
        let text = |text: &str| CString::new(text).unwrap();
        // SAFETY: the library's constructor only sleeps, and that is the type of its functions.
        unsafe {
            let library = libc::dlopen(text(path.to_str().unwrap()).as_ptr(), libc::RTLD_NOW);
            std::fs::remove_file(&path).unwrap();
            assert!(!library.is_null());
            CALLS.map(|call| std::mem::transmute(libc::dlsym(library, text(&format!("c_{call}")).as_ptr())))
        }
    }

    #[test]
    fn fortified_calls_park() {
        for (call, function) in CALLS.into_iter().zip(load()) {
            parks(
                &format!("__{call}_chk"),
                unix,
                |own| assert_eq!(function(own.as_raw_fd(), 1), 1),
                gives_one,
            );
        }
    }

    #[test]
    fn a_constructor_is_not_parked_under_the_loaders_lock() {
        let path = std::env::temp_dir().join(format!("gmp-constructor-{}.json", std::process::id()));
        run(1, || {
            let trace = gmp::trace::start(&path).unwrap();
            load();
            trace.finish().unwrap();
            let trace = std::fs::read_to_string(&path).unwrap();
            std::fs::remove_file(&path).unwrap();
            assert!(!is_on() || trace.contains("waitpid()") && !trace.contains("usleep()"), "{trace}");
        });
    }

    #[test]
    fn destructors_keep_their_order_whoever_holds_the_loaders_lock() {
        use std::cell::Cell;
        use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
        use std::sync::mpsc::{Sender, channel};
        struct Tells(usize, Sender<usize>);
        impl Drop for Tells {
            fn drop(&mut self) {
                self.1.send(self.0).unwrap();
            }
        }
        macro_rules! keys {
            ($($name:ident)*) => {{
                thread_local!($(static $name: Cell<Option<Tells>> = const { Cell::new(None) };)*);
                [$(&$name),*]
            }};
        }
        static IS_DONE: AtomicBool = AtomicBool::new(false);
        let loader = std::thread::spawn(|| {
            while !IS_DONE.load(Relaxed) {
                // SAFETY: a null name stands for the program itself.
                unsafe { libc::dlclose(libc::dlopen(std::ptr::null(), libc::RTLD_NOW)) };
            }
        });
        let orders = run(1, || {
            let order = |_| {
                let (tell, told) = channel();
                let set = move |(index, key): (_, &'static std::thread::LocalKey<Cell<_>>)| {
                    key.set(Some(Tells(index, tell.clone())))
                };
                gmp::spawn(|| keys!(A B C D E F).into_iter().enumerate().for_each(set)).join().unwrap();
                told.try_iter().collect::<Vec<_>>()
            };
            (0..2000).map(order).collect::<std::collections::BTreeSet<_>>()
        });
        IS_DONE.store(true, Relaxed);
        loader.join().unwrap();
        assert_eq!(orders, [vec![5, 4, 3, 2, 1, 0]].into());
    }

    #[test]
    fn an_overflow_still_ends_the_process() {
        let output = in_child(&[], || _ = run(1, || load()[0](unix().0.as_raw_fd(), 5)));
        assert!(String::from_utf8_lossy(&output.stderr).contains("buffer overflow detected"), "{output:?}");
        assert!(
            output.status.signal() == Some(libc::SIGABRT)
                || output.status.code() == Some(128 + libc::SIGABRT)
        );
    }
}
