//! A thread's destructors run on it, and before it can be joined.

use super::thread;
use crate::programs::{MOMENT, Notes, OnDrop, at_exit, fail};
use std::cell::{Cell, RefCell};
use std::io::{self, BufWriter, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

thread_local! {
    static FIRST: Cell<Option<OnDrop>> = const { Cell::new(None) };
    static SECOND: Cell<Option<OnDrop>> = Cell::default();
    static THIRD: Cell<Option<OnDrop>> = const { Cell::new(None) };
}

/// What a thread that runs `work` has noted by the time that it is joined.
fn notes_of(work: fn(Notes)) -> Vec<String> {
    let notes = Notes::default();
    let theirs = notes.clone();
    _ = thread::spawn(move || work(theirs)).join();
    notes.take()
}

fn noting(notes: &Notes, note: &'static str) -> Option<OnDrop> {
    let notes = notes.clone();
    Some(OnDrop::new(move || notes.add(note)))
}

pub fn joined_workers_have_flushed_their_logs() {
    struct Sink(Notes);
    impl Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.add(String::from_utf8_lossy(bytes));
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    thread_local!(static LOG: RefCell<Option<BufWriter<Sink>>> = const { RefCell::new(None) });
    let notes = Notes::default();
    let start = |worker| {
        let sink = Sink(notes.clone());
        thread::spawn(move || {
            LOG.with_borrow_mut(|log| write!(log.get_or_insert(BufWriter::new(sink)), "{worker}"))
        })
    };
    [0, 1, 2, 3, 4, 5, 6, 7].map(start).into_iter().for_each(|worker| worker.join().unwrap().unwrap());
    let mut lines = notes.take();
    lines.sort();
    assert_eq!(lines, ["0", "1", "2", "3", "4", "5", "6", "7"]);
}

pub fn destructors_run_after_a_panic_and_are_not_panicking() {
    let notes = notes_of(|notes| {
        let (frame, local) = (notes.clone(), notes);
        let _frame = OnDrop::new(move || frame.add(format!("frame {}", std::thread::panicking())));
        at_exit(move || local.add(format!("thread-local {}", std::thread::panicking())));
        fail(())
    });
    assert_eq!(notes, ["frame true", "thread-local false"]);
}

pub fn a_destructor_runs_on_its_thread_and_may_wait() {
    let notes = notes_of(|notes| {
        let ids = || (std::thread::current().id(), thread::current().id());
        let own = ids();
        at_exit(move || {
            thread::sleep(MOMENT);
            std::thread::sleep(MOMENT);
            thread::park_timeout(MOMENT);
            notes.add(ids() == own);
        });
    });
    assert_eq!(notes, ["true"]);
}

pub fn a_destructor_may_start_and_join_a_thread() {
    let notes = notes_of(|notes| {
        at_exit(move || {
            let theirs = notes.clone();
            thread::spawn(move || at_exit(move || theirs.add("child"))).join().unwrap();
            notes.add("parent");
        });
    });
    assert_eq!(notes, ["child", "parent"]);
}

pub fn a_key_is_out_of_reach_from_its_destructor_on() {
    for _ in 0..3 {
        let notes = notes_of(|notes| {
            let look = |notes: Notes| {
                let in_reach = move || [FIRST.try_with(|_| ()).is_ok(), SECOND.try_with(|_| ()).is_ok()];
                Some(OnDrop::new(move || notes.add(in_reach().into_iter().filter(|&it| it).count())))
            };
            FIRST.set(look(notes.clone()));
            SECOND.set(look(notes));
        });
        assert_eq!(notes, ["1", "0"]);
    }
}

pub fn a_key_that_a_destructor_initialises_is_destroyed_too() {
    let notes = notes_of(|notes| {
        let set_third = move || THIRD.set(noting(&notes, "third"));
        FIRST.set(Some(OnDrop::new(|| SECOND.set(Some(OnDrop::new(set_third))))));
    });
    assert_eq!(notes, ["third"]);
}

pub fn a_key_without_a_destructor_stays_in_reach() {
    thread_local!(static PLAIN: Cell<u32> = const { Cell::new(0) });
    let notes = notes_of(|notes| {
        at_exit(move || notes.add(PLAIN.get()));
        PLAIN.set(7);
    });
    assert_eq!(notes, ["7"]);
}

/// The order is the C library's choice, so only the comparison judges it.
pub fn keys_are_destroyed_in_the_same_order() -> Vec<String> {
    let notes = notes_of(|notes| {
        SECOND.set(noting(&notes, "a"));
        FIRST.set(noting(&notes, "b"));
        THIRD.set(noting(&notes, "c"));
    });
    assert_eq!(notes.len(), 3);
    notes
}

pub fn destructors_of_pthread_keys_have_run_before_the_join() {
    /// A key, and how often its destructor has run. The first run sets the key again.
    struct Count(libc::pthread_key_t, AtomicUsize);
    unsafe extern "C" fn destroy(value: *mut libc::c_void) {
        // SAFETY: the value is the `Count` below, which is never freed, and its key exists.
        unsafe {
            let Count(key, runs) = &*value.cast::<Count>();
            if runs.fetch_add(1, SeqCst) == 0 {
                libc::pthread_setspecific(*key, value);
            }
        }
    }
    let count = Box::leak(Box::new(Count(0, AtomicUsize::new(0))));
    // SAFETY: the first argument is a place for the result.
    assert_eq!(unsafe { libc::pthread_key_create(&mut count.0, Some(destroy)) }, 0);
    let count = &*count;
    // SAFETY: the key exists.
    let set = move || unsafe { libc::pthread_setspecific(count.0, std::ptr::from_ref(count).cast()) };
    assert_eq!((thread::spawn(set).join().unwrap(), count.1.load(SeqCst)), (0, 2));
}

pub fn a_detached_thread_drops_its_result_and_its_thread_locals() -> Vec<&'static str> {
    struct Result(mpsc::Sender<&'static str>);
    impl Drop for Result {
        fn drop(&mut self) {
            self.0.send("result").unwrap();
        }
    }
    let ((report, reports), (detached, is_detached)) = (mpsc::channel(), mpsc::channel::<()>());
    drop(thread::spawn(move || {
        let result = Result(report.clone());
        at_exit(move || report.send("thread-local").unwrap());
        is_detached.recv().unwrap_err();
        result
    }));
    drop(detached);
    let mut reports: Vec<_> = reports.iter().collect();
    reports.sort();
    reports
}

pub fn join_gives_the_result_or_the_panics_payload() -> (u8, Option<u16>, Option<String>, bool) {
    let number =
        thread::spawn(|| fail(7u16)).join().map(|_: ()| ()).unwrap_err().downcast().ok().map(|it| *it);
    let text = thread::spawn(|| fail(String::from("text"))).join().map(|_: ()| ()).unwrap_err();
    let (release, released) = mpsc::channel::<u8>();
    let waiting = thread::spawn(move || released.recv().unwrap());
    let was_finished = waiting.is_finished();
    release.send(5).unwrap();
    (waiting.join().unwrap(), number, text.downcast().ok().map(|it| *it), was_finished)
}
