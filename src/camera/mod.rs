//! Sources of frames: devices, programs, network streams and recordings.
//!
//! A thread reads the source. A *live* one keeps only its newest frame and is reopened for ever. A
//! *replay* loses no frame, keeps the frames' own clock, and ends. No message holds a password.

mod capture;
mod connect;
mod feed;
mod http;
mod pacing;
mod process;
mod programs;
mod source;
mod stream;
#[cfg(test)]
mod tests;
mod v4l2;

use std::io::PipeWriter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use capture::{Capturer, Shared};
use connect::Connector;
use feed::Watch;
pub use source::Source;

use crate::error::Usage;
use crate::frame::{Frame, PixelFormat};

const DEFAULT_SIZE: [usize; 2] = [640, 480];
const LONGEST_SIDE: usize = 16384;
/// Cameras are not asked for fewer frames a second: they would blur, and seem lost.
const LOWEST_RATE: u32 = 5;
/// How long closing waits for the source to be let go. Only a name lookup or a connect takes longer.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// What to ask of a source.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The width and height to ask a camera for, 640x480 by default. A webcam takes the nearest it has.
    pub size: Option<[usize; 2]>,
    /// The pixel format to ask a V4L2 device for.
    pub format: Option<PixelFormat>,
    /// The most frames a second to pass on.
    pub fps: Option<f32>,
    /// How long a live source may give no frame before it is lost.
    pub lost_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { size: None, format: None, fps: None, lost_after: Duration::from_secs(5) }
    }
}

impl Settings {
    fn check(&self) -> Result<()> {
        let rule = |holds: bool, rule: &str| if holds { Ok(()) } else { Err(Usage(rule.into())) };
        let sides_fit = self.wanted_size().iter().all(|side| (1..=LONGEST_SIDE).contains(side));
        rule(sides_fit, &format!("the width and height must be from 1 to {LONGEST_SIDE}"))?;
        rule(self.fps.is_none_or(|fps| (0.001..=1000.0).contains(&fps)), "fps must be from 0.001 to 1000")?;
        Ok(rule(!self.lost_after.is_zero(), "the time after which it is lost cannot be zero")?)
    }

    fn wanted_size(&self) -> [usize; 2] {
        self.size.unwrap_or(DEFAULT_SIZE)
    }

    /// The rate to ask of the camera itself, which saves its power and the bus.
    fn wanted_rate(&self) -> Option<u32> {
        self.fps.map(|fps| LOWEST_RATE.max(fps.ceil() as u32))
    }

    /// The time between frames at the cap; zero without one.
    fn frame_interval(&self) -> Duration {
        self.fps.map_or(Duration::ZERO, |fps| Duration::from_secs(1).div_f64(fps.into()))
    }
}

/// What came of waiting for a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Capture {
    /// The frame was filled.
    Frame {
        /// It is the first since the source was opened or reopened, so it may show another scene.
        first: bool,
    },
    /// Nothing came in time.
    Pending,
    /// The source has given no good frame for [`Settings::lost_after`], for this reason. It is said
    /// once: the next frame that is not [rejected](Camera::reject) means that the source is back.
    Lost(String),
    /// A replay, a pipe or standard input is over.
    End,
}

/// Frames that were not used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Replaced by a newer frame before they were taken. Those that the cap skips are not counted.
    pub dropped: u64,
    /// Cut off, empty or undecodable.
    pub corrupt: u64,
}

/// An open source. Dropping it lets go of the device, and ends any program that it started.
#[derive(Debug)]
pub struct Camera {
    source: Source,
    shared: Arc<Shared>,
    /// Closing this ends whatever the capture thread waits for.
    open: Option<PipeWriter>,
    /// How long a live source may be silent.
    patience: Option<Duration>,
    /// When the last good frame was taken; nothing while the source is lost.
    last_good: Option<Instant>,
    /// When the last frame was taken and whether it was a first, while it may still be rejected.
    on_trial: Option<(Instant, bool)>,
    /// Whether the last frame was rejected.
    rejected: bool,
    /// The time of the last frame.
    time: Duration,
}

impl Camera {
    /// Opens `source`. A live one that is absent is no error: it is tried again for ever.
    pub fn open(source: &Source, settings: &Settings) -> Result<Self> {
        Self::start(source, settings, true)
    }

    /// Takes one frame from `source`, or says why that fails. Nothing is tried twice.
    pub fn probe(source: &Source, settings: &Settings) -> Result<Frame> {
        let (mut camera, mut frame) = (Self::start(source, settings, false)?, Frame::default());
        if !matches!(source, Source::Stdin | Source::Pipe(_)) {
            // The capture thread gives up by itself, and knows more about why.
            camera.patience = None;
        }
        match camera.next(&mut frame, Duration::MAX)? {
            Capture::Lost(why) => bail!(why),
            capture => ensure!(matches!(capture, Capture::Frame { .. }), "camera {source}: it gave no frame"),
        }
        Ok(frame)
    }

    fn start(source: &Source, settings: &Settings, persist: bool) -> Result<Self> {
        let connector = Connector::new(source, settings).with_context(|| format!("camera {source}"))?;
        let (shared, (closed, open)) = (Arc::<Shared>::default(), std::io::pipe()?);
        let capturer = Capturer::new(connector, shared.clone());
        let thread = std::thread::Builder::new().name("camera".into());
        thread.spawn(move || capturer.run(&Watch::new(closed.into()), persist))?;
        Ok(Self {
            source: source.clone(),
            shared,
            open: Some(open),
            patience: source.is_live().then(|| settings.lost_after.saturating_add(settings.frame_interval())),
            last_good: Some(Instant::now()),
            on_trial: None,
            rejected: false,
            time: Duration::ZERO,
        })
    }

    /// Waits at most `timeout` for the next frame. An error means that no more will come.
    pub fn next(&mut self, frame: &mut Frame, timeout: Duration) -> Result<Capture> {
        if let Some((taken, _)) = self.on_trial.take() {
            (self.last_good, self.rejected) = (Some(taken), false);
        }
        let deadline = self.last_good.zip(self.patience).and_then(|(since, time)| since.checked_add(time));
        let left =
            deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let mut slot = self.shared.wait(timeout.min(left), |slot| slot.full || slot.outcome.is_some());

        slot.spoilt = self.rejected && self.last_good.is_none();
        // A caller that was slow has not lost its camera. One that gets only corrupt frames has.
        let overdue = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if overdue && (!slot.full || self.rejected) && slot.outcome.is_none() {
            self.last_good = None;
            let silent = || format!("camera {}: no good frame comes from it", self.source);
            return Ok(Capture::Lost(slot.trouble.clone().unwrap_or_else(silent)));
        }
        if !slot.full {
            return match &mut slot.outcome {
                Some(outcome) => std::mem::replace(outcome, Ok(())).map(|()| Capture::End),
                None => Ok(Capture::Pending),
            };
        }
        std::mem::swap(frame, &mut slot.frame);
        let first = std::mem::take(&mut slot.first);
        slot.full = false;
        self.shared.publish(slot);
        (self.on_trial, self.time) = (Some((Instant::now(), first)), frame.time);
        Ok(Capture::Frame { first })
    }

    /// The clock of [`Frame::time`] now: real time for a live source, the last frame's for a replay.
    pub fn now(&self) -> Duration {
        self.shared.lock().epoch.map_or(self.time, |epoch| epoch.elapsed())
    }

    /// Counts the last frame as corrupt, and logs `why` unless that was done lately.
    pub fn reject(&mut self, why: &anyhow::Error) {
        self.shared.lock().first |= self.on_trial.take().is_some_and(|(_, first)| first);
        self.rejected = true;
        self.shared.count_corrupt(why);
    }

    /// Why the latest attempt to connect failed, until a frame comes.
    pub fn trouble(&self) -> Option<String> {
        self.shared.lock().trouble.clone()
    }

    /// The frames that were not used so far.
    pub fn counts(&self) -> Counts {
        self.shared.lock().counts
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        let mut slot = self.shared.lock();
        (slot.closed, self.open) = (true, None);
        self.shared.publish(slot);
        drop(self.shared.wait(CLOSING_TIME, |slot| slot.outcome.is_some()));
    }
}
