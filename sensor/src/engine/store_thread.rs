//! The thread that uses the store, so that a disk which hangs does not stop the one that judges.

use std::{
    collections::VecDeque,
    io,
    sync::mpsc::{Receiver, Sender, channel},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use sensor_host::waker::Waker;

/// Beyond this, only alerts are queued.
const ROUTINE_BYTES: usize = 128 << 20;
const ALERT_BYTES: usize = ROUTINE_BYTES + (32 << 20);
/// What a job costs besides what it holds.
const JOB_BYTES: usize = 1024;

type Job<S, R> = Box<dyn FnOnce(&mut S) -> R + Send>;

#[derive(Clone, Copy)]
pub enum Priority {
    Routine,
    Alert,
}

/// Jobs are done in order on a state `S`, and each gives one reply.
pub struct StoreThread<S, R> {
    jobs: Sender<Job<S, R>>,
    replies: Receiver<R>,
    /// For each job whose reply has not been taken: when it was queued, and its size.
    pending: VecDeque<(Instant, usize)>,
    bytes: usize,
    replied: u64,
    progressed: Instant,
    thread: JoinHandle<()>,
}

impl<S: Send + 'static, R: Send + 'static> StoreThread<S, R> {
    /// `waker` is woken with each reply.
    pub fn start(mut state: S, waker: Option<Waker>) -> io::Result<Self> {
        let ((jobs, queued), (sender, replies)) = (channel::<Job<S, R>>(), channel());
        let thread = thread::Builder::new().name("store".into()).spawn(move || {
            for job in queued {
                // The engine may have gone.
                let _ = sender.send(job(&mut state));
                waker.iter().for_each(Waker::wake);
            }
        })?;
        Ok(Self {
            jobs,
            replies,
            pending: VecDeque::new(),
            bytes: 0,
            replied: 0,
            progressed: Instant::now(),
            thread,
        })
    }

    /// Waits until all jobs are done, and the state is dropped.
    pub fn finish(self) {
        drop(self.jobs);
        // Panics abort, so there is no failure to hear of.
        let _ = self.thread.join();
    }

    pub fn has_room(&self, priority: Priority) -> bool {
        self.bytes
            < match priority {
                Priority::Routine => ROUTINE_BYTES,
                Priority::Alert => ALERT_BYTES,
            }
    }

    /// Returns whether there was room. `bytes` is about what the job holds.
    pub fn queue(
        &mut self,
        priority: Priority,
        bytes: usize,
        job: impl FnOnce(&mut S) -> R + Send + 'static,
    ) -> bool {
        let is_queued = self.has_room(priority) && self.jobs.send(Box::new(job)).is_ok();
        if is_queued {
            self.pending.push_back((Instant::now(), bytes + JOB_BYTES));
            self.bytes += bytes + JOB_BYTES;
        }
        is_queued
    }

    /// Waits for it until the oldest job has been queued for `patience`, or with none for ever.
    pub fn next_reply(&mut self, patience: Option<Duration>) -> Option<R> {
        let (queued, bytes) = *self.pending.front()?;
        let reply = match patience.map(|patience| patience.saturating_sub(queued.elapsed())) {
            None => self.replies.recv().ok(),
            Some(Duration::ZERO) => self.replies.try_recv().ok(),
            Some(left) => self.replies.recv_timeout(left).ok(),
        }?;
        self.pending.pop_front();
        (self.bytes, self.replied, self.progressed) =
            (self.bytes - bytes, self.replied + 1, Instant::now());
        Some(reply)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many jobs have been queued, and how many have replied.
    pub fn counts(&self) -> (u64, u64) {
        (self.replied + self.pending.len() as u64, self.replied)
    }

    /// How long the oldest job has waited.
    pub fn lag(&self) -> Duration {
        self.pending.front().map_or(Duration::ZERO, |(queued, _)| queued.elapsed())
    }

    /// How long the job in hand has taken so far.
    pub fn stall(&self) -> Duration {
        self.lag().min(self.progressed.elapsed())
    }
}
