//! Shares the tasks of each step among threads that stay awake from one step to the next.
//!
//! A step can take less time than waking a thread does, so helpers are borrowed from the rayon pool
//! for as long as work keeps coming. The leader never waits for one to arrive. Each thread starts
//! on its own share of the tasks, which keeps the same rows in the same cache from step to step.

use std::cell::RefCell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use super::memory::Scratch;

/// How long a helper waits for work before it goes back to the pool.
const PATIENCE: Duration = Duration::from_millis(1);

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

pub struct Team<'a> {
    board: &'a Board,
    recruit: &'a dyn Fn(usize),
}

struct Job<'a> {
    count: usize,
    task: &'a (dyn Fn(usize, &mut Scratch) + Sync),
}

#[derive(Default)]
struct Board {
    /// A [`Job`] on the leader's stack, or null.
    job: AtomicPtr<()>,
    posted: AtomicUsize,
    /// The helpers that may be looking at the job.
    busy: AtomicUsize,
    closed: AtomicBool,
    seats: Vec<Seat>,
}

#[derive(Default)]
#[repr(align(128))]
struct Seat {
    next_task: AtomicUsize,
    taken: AtomicBool,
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
        let seats = (0..rayon::current_num_threads()).map(|_| Seat::default()).collect();
        let board = &Board { seats, ..Board::default() };
        rayon::in_place_scope(|scope| {
            let _close = Finally(|| board.closed.store(true, SeqCst));
            lead(&Team { board, recruit: &|seat| scope.spawn(move |_| board.help(seat)) })
        })
    }

    pub fn size(&self) -> usize {
        self.board.seats.len()
    }

    /// Runs the tasks numbered below `count`, and returns when all are done.
    pub fn for_each(&self, count: usize, task: &(dyn Fn(usize, &mut Scratch) + Sync)) {
        let board = self.board;
        if count == 1 || self.size() == 1 {
            return SCRATCH.with_borrow_mut(|scratch| (0..count).for_each(|i| task(i, scratch)));
        }
        for (index, seat) in board.seats.iter().enumerate() {
            seat.next_task.store(count * index / self.size(), Relaxed);
            if (1..count).contains(&index) && !seat.taken.swap(true, SeqCst) {
                (self.recruit)(index);
            }
        }
        let job = Job { count, task };
        let _withdraw = Finally(|| {
            board.job.store(std::ptr::null_mut(), SeqCst);
            wait_until(|| board.busy.load(SeqCst) == 0, Duration::MAX);
        });
        board.job.store((&raw const job).cast_mut().cast(), SeqCst);
        board.posted.fetch_add(1, SeqCst);
        board.work(&job, 0);
    }
}

impl Board {
    fn help(&self, seat: usize) {
        let mut seen = 0;
        let is_closed = || self.closed.load(SeqCst);
        while wait_until(|| self.posted.load(SeqCst) != seen || is_closed(), PATIENCE)
            && !is_closed()
        {
            seen = self.posted.load(SeqCst);
            self.busy.fetch_add(1, SeqCst);
            let _leave = Finally(|| _ = self.busy.fetch_sub(1, SeqCst));
            // SAFETY: the leader clears the pointer and then waits for `busy` to be zero before
            // the job goes out of scope. This thread raised `busy` before it read the pointer.
            if let Some(job) = unsafe { self.job.load(SeqCst).cast::<Job>().as_ref() } {
                self.work(job, seat);
            }
        }
        self.seats[seat].taken.store(false, SeqCst);
    }

    fn work(&self, job: &Job, own: usize) {
        let size = self.seats.len();
        SCRATCH.with_borrow_mut(|scratch| {
            for seat in (own..size).chain(0..own) {
                let end = job.count * (seat + 1) / size;
                let claims =
                    std::iter::repeat_with(|| self.seats[seat].next_task.fetch_add(1, Relaxed));
                claims.take_while(|&task| task < end).for_each(|task| (job.task)(task, scratch));
            }
        });
    }
}

/// Whether the condition came to hold in time.
fn wait_until(holds: impl Fn() -> bool, patience: Duration) -> bool {
    let mut start = None;
    loop {
        for _ in 0..256 {
            if holds() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > patience {
            return false;
        }
        std::thread::yield_now();
    }
}
