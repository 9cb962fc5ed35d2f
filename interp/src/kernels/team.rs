//! Shares the tasks of each step among threads that stay awake from one step to the next.
//!
//! A step, or a whole run, can take less time than waking a thread does. So the caller's thread
//! leads, and workers are borrowed from a rayon pool for as long as work keeps coming. The leader
//! never waits for one to arrive. Each thread starts on its own share of the tasks, which keeps the
//! same rows in the same cache from step to step.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tosalize_dialects::{Result, problem};

use super::memory::Scratch;

/// How long a worker waits for work before it goes back to the pool.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1);

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// The threads that a plan runs on.
pub struct Threads {
    shared: Arc<SharedState>,
    /// The workers, unless they are those of the current rayon pool.
    pool: Option<ThreadPool>,
}

/// The threads while one of them leads. It cannot be shared, since it posts one job at a time.
pub struct Team<'a> {
    threads: &'a Threads,
    one_leader: PhantomData<Cell<()>>,
}

type Task<'a> = dyn Fn(usize, &mut Scratch) + Sync + 'a;

#[derive(Default)]
struct SharedState {
    /// One for each thread, the leader's first.
    mailboxes: Vec<Mailbox>,
    closed: AtomicBool,
    /// A task's panic, which goes on in the leader once no worker is at the job.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    has_panicked: AtomicBool,
}

/// All that one thread needs to start on a job. It is one cache line, since moving a line to another
/// core takes as long as a small task does.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    has_worker: AtomicBool,
    /// A `&Task` on the leader's stack, and the number of tasks.
    task: AtomicPtr<()>,
    count: AtomicUsize,
    /// Of this thread's share, from which the others steal when theirs is done.
    next_task: AtomicUsize,
}

/// The states of a mailbox. The leader posts a job, and then either the worker takes it, or the
/// leader withdraws it.
const IDLE: u8 = 0;
const POSTED: u8 = 1;
const TAKEN: u8 = 2;

/// Runs even on a panic, so that no worker is left with a job that is gone.
struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

impl Threads {
    /// The caller's thread, and new ones up to `count`. By default there are as many as a rayon pool
    /// would have, which rayon cannot be asked without starting its global one.
    pub fn new(count: Option<NonZeroUsize>) -> Result<Threads> {
        let count = count
            .or_else(|| std::env::var("RAYON_NUM_THREADS").ok()?.parse().ok())
            .or_else(|| std::thread::available_parallelism().ok())
            .map_or(1, NonZeroUsize::get);
        let pool = (count > 1).then(|| ThreadPoolBuilder::new().num_threads(count - 1).build());
        let pool = pool
            .transpose()
            .map_err(|error| problem!(Limit, "threads cannot be started: {error}"))?;
        Ok(Threads::on(count, pool))
    }

    /// As many as the current rayon pool has, and borrowed from it.
    pub fn borrowed() -> Threads {
        Threads::on(rayon::current_num_threads(), None)
    }

    fn on(count: usize, pool: Option<ThreadPool>) -> Threads {
        let mailboxes = (0..count).map(|_| Mailbox::default()).collect();
        Threads { shared: Arc::new(SharedState { mailboxes, ..SharedState::default() }), pool }
    }

    pub(crate) fn team(&mut self) -> Team<'_> {
        Team { threads: self, one_leader: PhantomData }
    }

    fn spawn_worker(&self, worker: usize) {
        let shared = Arc::clone(&self.shared);
        let serve = move || shared.serve(worker);
        match &self.pool {
            Some(pool) => pool.spawn(serve),
            None => rayon::spawn(serve),
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
    }
}

impl Team<'_> {
    pub fn size(&self) -> usize {
        self.threads.shared.mailboxes.len()
    }

    /// Runs each task numbered below `count` once, and returns when all are done.
    pub fn for_each(&self, count: usize, task: &Task) {
        let shared = &*self.threads.shared;
        if count == 1 || self.size() == 1 {
            return SCRATCH.with_borrow_mut(|scratch| (0..count).for_each(|i| task(i, scratch)));
        }
        for (index, mailbox) in shared.mailboxes.iter().enumerate() {
            mailbox.next_task.store(count * index / self.size(), Relaxed);
        }
        let workers = &shared.mailboxes[1..count.clamp(1, self.size())];
        let withdraw = Finally(|| workers.iter().for_each(Mailbox::withdraw_or_wait));
        for (index, mailbox) in (1..).zip(workers) {
            mailbox.task.store((&raw const task).cast_mut().cast(), Relaxed);
            mailbox.count.store(count, Relaxed);
            mailbox.state.store(POSTED, Release);
            if !mailbox.has_worker.load(Relaxed) {
                mailbox.has_worker.store(true, Relaxed);
                self.threads.spawn_worker(index);
            }
        }
        shared.work_catching(count, task, 0);
        drop(withdraw);
        if shared.has_panicked.load(SeqCst) {
            shared.has_panicked.store(false, SeqCst);
            let panic = shared.panic.lock().expect("nothing panics under this lock").take();
            resume_unwind(panic.expect("a thread has left its panic"));
        }
    }
}

impl Mailbox {
    fn withdraw_or_wait(&self) {
        let is_idle = || self.state.load(Acquire) == IDLE;
        if !is_idle() && self.state.compare_exchange(POSTED, IDLE, Relaxed, Relaxed).is_err() {
            wait_until(is_idle, Duration::MAX);
        }
    }
}

impl SharedState {
    fn serve(&self, worker: usize) {
        let (mailbox, is_closed) = (&self.mailboxes[worker], || self.closed.load(Relaxed));
        while wait_until(|| mailbox.state.load(Relaxed) == POSTED || is_closed(), IDLE_TIMEOUT)
            && !is_closed()
        {
            if mailbox.state.compare_exchange(POSTED, TAKEN, Acquire, Relaxed).is_err() {
                continue;
            }
            // SAFETY: the leader does not return from `for_each` while a mailbox is taken.
            let task = unsafe { *mailbox.task.load(Relaxed).cast::<&Task>() };
            self.work_catching(mailbox.count.load(Relaxed), task, worker);
            mailbox.state.store(IDLE, Release);
        }
        mailbox.has_worker.store(false, Relaxed);
    }

    fn work_catching(&self, count: usize, task: &Task, thread: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.work(count, task, thread))) {
            *self.panic.lock().expect("nothing panics under this lock") = Some(panic);
            self.has_panicked.store(true, SeqCst);
        }
    }

    fn work(&self, count: usize, task: &Task, thread: usize) {
        let size = self.mailboxes.len();
        SCRATCH.with_borrow_mut(|scratch| {
            for owner in (thread..size).chain(0..thread) {
                let (next, end) = (&self.mailboxes[owner].next_task, count * (owner + 1) / size);
                // Looking first leaves the line with its owner when nothing is left.
                while next.load(Relaxed) < end {
                    match next.fetch_add(1, Relaxed) {
                        claimed if claimed < end => task(claimed, scratch),
                        _ => break,
                    }
                }
            }
        });
    }
}

/// Whether the condition came to hold in time.
fn wait_until(holds: impl Fn() -> bool, timeout: Duration) -> bool {
    let mut start = None;
    loop {
        for _ in 0..256 {
            if holds() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > timeout {
            return false;
        }
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_worker_reaches_the_leader_and_the_threads_go_on() {
        let (mut threads, leader) =
            (Threads::new(NonZeroUsize::new(2)).unwrap(), std::thread::current().id());
        let has_started = AtomicBool::new(false);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            threads.team().for_each(2, &|_, _| {
                if std::thread::current().id() != leader {
                    has_started.store(true, SeqCst);
                    panic!("in a worker");
                }
                wait_until(|| has_started.load(SeqCst), Duration::MAX);
            });
        }));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"in a worker"));
        let everywhere = || threads.team().for_each(2, &|_, _| panic!("in any thread"));
        assert!(catch_unwind(AssertUnwindSafe(everywhere)).is_err());
        let sum = AtomicUsize::new(0);
        threads.team().for_each(100, &|task, _| _ = sum.fetch_add(task, SeqCst));
        assert_eq!(sum.into_inner(), 4950);
    }
}
