//! Shares the tasks of each step among threads that stay awake from one step to the next.
//!
//! A step can take less time than waking a thread does, so workers are borrowed from the rayon pool
//! for as long as work keeps coming. The leader never waits for one to arrive. Each thread starts
//! on its own share of the tasks, which keeps the same rows in the same cache from step to step.

use std::cell::RefCell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use super::memory::Scratch;

/// How long a worker waits for work before it goes back to the pool.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1);

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

pub struct Team<'a> {
    shared: &'a SharedState,
    spawn_worker: &'a dyn Fn(usize),
}

struct Job<'a> {
    count: usize,
    task: &'a (dyn Fn(usize, &mut Scratch) + Sync),
}

#[derive(Default)]
struct SharedState {
    /// A [`Job`] on the leader's stack, or null.
    job: AtomicPtr<()>,
    posted: AtomicUsize,
    /// The workers that may be looking at the job.
    busy: AtomicUsize,
    closed: AtomicBool,
    queues: Vec<TaskQueue>,
}

/// One thread's share of the tasks, from which the others steal when theirs is done.
#[derive(Default)]
#[repr(align(128))]
struct TaskQueue {
    next_task: AtomicUsize,
    has_worker: AtomicBool,
}

/// Runs even when a task panics, so that no thread waits for ever.
struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

impl Team<'_> {
    /// Runs `lead` on this thread, with as many threads in all as the current pool has.
    pub fn with<R>(lead: impl FnOnce(&Team) -> R) -> R {
        let queues = (0..rayon::current_num_threads()).map(|_| TaskQueue::default()).collect();
        let shared = &SharedState { queues, ..SharedState::default() };
        rayon::in_place_scope(|scope| {
            let _close = Finally(|| shared.closed.store(true, SeqCst));
            lead(&Team {
                shared,
                spawn_worker: &|worker| scope.spawn(move |_| shared.serve(worker)),
            })
        })
    }

    pub fn size(&self) -> usize {
        self.shared.queues.len()
    }

    /// Runs each task numbered below `count` once, and returns when all are done.
    pub fn for_each(&self, count: usize, task: &(dyn Fn(usize, &mut Scratch) + Sync)) {
        let shared = self.shared;
        if count == 1 || self.size() == 1 {
            return SCRATCH.with_borrow_mut(|scratch| (0..count).for_each(|i| task(i, scratch)));
        }
        for (index, queue) in shared.queues.iter().enumerate() {
            queue.next_task.store(count * index / self.size(), Relaxed);
            if (1..count).contains(&index) && !queue.has_worker.swap(true, SeqCst) {
                (self.spawn_worker)(index);
            }
        }
        let job = Job { count, task };
        let _withdraw = Finally(|| {
            shared.job.store(std::ptr::null_mut(), SeqCst);
            wait_until(|| shared.busy.load(SeqCst) == 0, Duration::MAX);
        });
        shared.job.store((&raw const job).cast_mut().cast(), SeqCst);
        shared.posted.fetch_add(1, SeqCst);
        shared.work(&job, 0);
    }
}

impl SharedState {
    fn serve(&self, worker: usize) {
        let mut seen = 0;
        let is_closed = || self.closed.load(SeqCst);
        while wait_until(|| self.posted.load(SeqCst) != seen || is_closed(), IDLE_TIMEOUT)
            && !is_closed()
        {
            seen = self.posted.load(SeqCst);
            self.busy.fetch_add(1, SeqCst);
            let _leave = Finally(|| _ = self.busy.fetch_sub(1, SeqCst));
            // SAFETY: the leader clears the pointer and then waits for `busy` to be zero before
            // the job goes out of scope. This thread raised `busy` before it read the pointer.
            if let Some(job) = unsafe { self.job.load(SeqCst).cast::<Job>().as_ref() } {
                self.work(job, worker);
            }
        }
        self.queues[worker].has_worker.store(false, SeqCst);
    }

    fn work(&self, job: &Job, worker: usize) {
        let size = self.queues.len();
        SCRATCH.with_borrow_mut(|scratch| {
            for queue in (worker..size).chain(0..worker) {
                let end = job.count * (queue + 1) / size;
                let claims =
                    std::iter::repeat_with(|| self.queues[queue].next_task.fetch_add(1, Relaxed));
                claims.take_while(|&task| task < end).for_each(|task| (job.task)(task, scratch));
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
