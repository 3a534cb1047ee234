//! Runs the outputs' timers against a clock, and writes each change to the pins.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Bank, Demand, Timer};

/// Whose time the outputs keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The monotonic clock, watched by a thread of its own.
    Real,
    /// The times that [`Driver::ask`] is given: for a replay that drives no pin.
    Frames,
}

/// One change of one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The output's number.
    pub output: usize,
    /// Its new state.
    pub active: bool,
    /// When, on the clock of the times that [`Driver::ask`] is given.
    pub time: Duration,
}

/// An output's state, and its timer's. They differ after a pause, until the timer next goes on.
#[derive(Clone, Default)]
struct Written {
    active: bool,
    wanted: bool,
}

struct State {
    timers: Vec<Timer>,
    written: Vec<Written>,
    bank: Arc<Bank>,
    report: Box<dyn FnMut(Edge) + Send>,
    /// The last `ask`, by the outputs' clock and by the caller's.
    asked: (Duration, Duration),
    /// When the clock's thread will next wake by itself.
    alarm: Option<Duration>,
    failure: Option<anyhow::Error>,
    closed: bool,
}

impl State {
    /// Lets `step` work on each timer, and writes what changed. A failed write shuts the bank.
    fn update(&mut self, now: Duration, mut step: impl FnMut(&mut Timer)) {
        let paused = self.bank.take_pause();
        for (output, (timer, written)) in self.timers.iter_mut().zip(&mut self.written).enumerate() {
            step(timer);
            let was_wanted = std::mem::replace(&mut written.wanted, timer.is_active());
            let active = written.wanted && (!was_wanted || written.active && !paused);
            if std::mem::replace(&mut written.active, active) == active {
                continue;
            }
            match self.bank.set(output, active) {
                Ok(()) => (self.report)(Edge { output, active, time: self.asked.1 + (now - self.asked.0) }),
                Err(error) => self.failure = Some(self.bank.shut().err().unwrap_or(error)),
            }
        }
    }

    fn deadline(&self, now: Duration) -> Option<Duration> {
        self.timers.iter().filter_map(|timer| timer.deadline(now)).min()
    }
}

struct Shared {
    state: Mutex<State>,
    wake: Condvar,
    start: Instant,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep_time(&self) {
        let mut state = self.lock();
        while !state.closed {
            let now = self.start.elapsed();
            state.update(now, |timer| timer.advance(now));
            state.alarm = state.deadline(now);
            let wait = state.alarm.map_or(Duration::MAX, |alarm| alarm.saturating_sub(self.start.elapsed()));
            state = self.wake.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Switches a [`Bank`]'s outputs. Dropping it leaves them all off.
pub struct Driver {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Driver {
    /// Drives each of `bank`'s outputs by the timer in the same place. On the real clock, `report`
    /// must not block: the next edge waits for it.
    pub fn new(
        timers: Vec<Timer>,
        bank: Arc<Bank>,
        clock: Clock,
        report: impl FnMut(Edge) + Send + 'static,
    ) -> Result<Self> {
        let state = State {
            written: vec![Written::default(); timers.len()],
            timers,
            bank,
            report: Box::new(report),
            asked: Default::default(),
            alarm: None,
            failure: None,
            closed: false,
        };
        let shared =
            Arc::new(Shared { state: Mutex::new(state), wake: Condvar::new(), start: Instant::now() });
        let spawn = |shared: Arc<Shared>| {
            thread::Builder::new().name("pins".into()).spawn(move || shared.keep_time())
        };
        let thread = (clock == Clock::Real).then(|| spawn(shared.clone())).transpose()?;
        Ok(Self { shared, thread })
    }

    /// Passes on what the rules ask at `time`. Pins that this changes have moved when it returns.
    /// An error means that a write failed, now or since the last call, and that the bank is shut.
    pub fn ask(&mut self, time: Duration, demands: &[Demand]) -> Result<()> {
        self.catch_up(time);
        let mut state = self.shared.lock();
        let now = if self.thread.is_some() { self.shared.start.elapsed() } else { time.max(state.asked.0) };
        state.asked = (now, time);
        state.update(now, |timer| timer.ask(now, demands));
        // A lease is renewed on every frame. Only an earlier deadline is worth waking the thread.
        if state.deadline(now).is_some_and(|deadline| state.alarm.is_none_or(|alarm| deadline < alarm)) {
            self.shared.wake.notify_one();
        }
        state.failure.take().map_or(Ok(()), Err)
    }

    /// On the frames' clock, does all that fell due before `time`, each thing at its own moment.
    pub fn catch_up(&mut self, time: Duration) {
        if self.thread.is_some() {
            return;
        }
        let mut state = self.shared.lock();
        while let Some(due) = state.deadline(state.asked.0).filter(|&due| due < time) {
            state.asked = (due, due);
            state.update(due, |timer| timer.advance(due));
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let bank = self.shared.lock().bank.clone();
        let shut = bank.shut();
        self.shared.lock().closed = true;
        self.shared.wake.notify_one();
        self.thread.take().map(JoinHandle::join);
        if let Err(error) = shut {
            log::error!("{error}");
        }
    }
}
