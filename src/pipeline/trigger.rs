//! One turn of a run: from a frame, or the lack of one, to the pins and the hub.
//!
//! Pins move first. Events, snapshots and the live picture follow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::report::{Report, Sender};
use super::wiring::Wiring;
use crate::camera::Counts;
use crate::config::Config;
use crate::detector::{Detector, Labelled};
use crate::frame::Frame;
use crate::geometry::{Detection, Rect};
use crate::outputs::gpio::{ArmSwitch, Clock, Demand, Driver, Edge, Pir};
use crate::outputs::hub::{Counters, Speed};
use crate::outputs::snapshots::Snapshots;
use crate::outputs::{CameraState, Hub, Picture};
use crate::preprocess::{Placement, View};
use crate::rules::{Event, Gate, Rule, Rules};

/// The time over which the frame rate is measured.
const RATE_WINDOW: Duration = Duration::from_secs(2);
/// Longer than any pulse or gap between a replay's frames.
const FOR_EVER: Duration = Duration::from_secs(1 << 32);

/// Every stage after the camera.
pub(super) struct Trigger {
    detector: Detector,
    view: View,
    gate: Gate,
    rules: Rules,
    /// Of the last inference.
    detections: Vec<Detection>,
    events: Vec<Event>,
    driver: Driver,
    /// One for each rule, then the camera's fault.
    demands: Vec<Demand>,
    /// The longest that a pin stays on without a word from this thread.
    longest_lease: Duration,
    pir: Option<Pir>,
    pir_hold: Duration,
    awake_until: Duration,
    arm_switch: Option<ArmSwitch>,
    armed: bool,
    camera: CameraState,
    counters: Counters,
    speed: Speed,
    /// When the frame rate's window began, and the frame count then.
    rate_window: (Instant, u64),
    started: Instant,
    hub: Arc<Hub>,
    snapshots: Snapshots,
    reports: Sender,
}

impl Trigger {
    pub fn new(
        config: &Config,
        detector: Detector,
        rules: Vec<Rule>,
        wiring: &mut Wiring,
        hub: &Arc<Hub>,
        reports: Sender,
    ) -> Result<Self> {
        let on_frames = hub.layout().can_wait();
        let edges = reports.clone();
        let report = move |edge: Edge| {
            edges.hub.change(|status| status.outputs[edge.output] = edge.active);
            edges.send(Report::Output(edge));
        };
        let clock = if on_frames { Clock::Frames } else { Clock::Real };
        let most = config.max_detections();
        Ok(Self {
            view: config.view(),
            gate: Gate::new(config.motion_settings(), detector.input_size()),
            detector,
            detections: Vec::with_capacity(most.min(1024)),
            events: Vec::with_capacity(4 * rules.len()),
            driver: Driver::new(config.timers(), wiring.bank.clone(), clock, report)?,
            demands: vec![Demand::default(); rules.len() + 1],
            rules: Rules::new(rules, most),
            longest_lease: if on_frames { FOR_EVER } else { config.camera_settings().lost_after },
            pir: wiring.pir.take(),
            pir_hold: config.pir_hold(),
            awake_until: Duration::ZERO,
            arm_switch: wiring.arm.take(),
            armed: true,
            camera: CameraState::Starting,
            counters: Counters::default(),
            speed: Speed::default(),
            rate_window: (Instant::now(), 0),
            started: Instant::now(),
            hub: hub.clone(),
            snapshots: Snapshots::start(config.snapshot_settings(), hub)?,
            reports,
        })
    }

    /// Takes in a frame, which is the `first` of a camera that has just been opened. `clock` gives the
    /// camera's time. A frame that proves corrupt counts for nothing, and what is wrong with it is returned.
    pub fn frame(
        &mut self,
        frame: &Frame,
        first: bool,
        clock: impl Fn() -> Duration,
    ) -> Result<Option<anyhow::Error>> {
        let (began, now) = (Instant::now(), clock());
        if first {
            self.gate.reset();
            self.rules.restart();
        }
        self.read_inputs(now)?;
        let asleep = self.pir.is_some() && now >= self.awake_until && !self.rules.are_busy(now);
        let mut inferred = false;
        if asleep {
            self.rules.sleep(now);
            self.detections.clear();
        } else if let Err(corrupt) = self.detector.prepare(frame) {
            self.wait(now)?;
            return Ok(Some(corrupt));
        } else {
            inferred = self.judge(now, &clock)?;
        }
        self.counters.frames += 1;
        self.set_camera(now, CameraState::Running);
        self.settle(clock(), Some(frame))?;
        if inferred {
            let latency = began.elapsed() + now.saturating_sub(frame.time);
            let first = self.speed.latency.is_zero();
            self.speed.latency = if first { latency } else { (self.speed.latency * 3 + latency) / 4 };
        }
        if self.hub.with_status(|status| status.asleep != asleep) {
            self.hub.change(|status| status.asleep = asleep);
        }
        self.hub.show(|| self.picture(frame, &self.detections));
        Ok(None)
    }

    /// Lets time pass without a frame.
    pub fn wait(&mut self, now: Duration) -> Result<()> {
        self.read_inputs(now)?;
        self.rules.wait(now);
        self.settle(now, None)
    }

    /// Turns every rule and its outputs off, and the fault output on.
    pub fn lose_camera(&mut self, now: Duration, why: String) -> Result<()> {
        self.counters.camera_losses += 1;
        self.set_camera(now, CameraState::Lost(why));
        self.rules.stop(now);
        self.rules.restart();
        self.settle(now, None)
    }

    /// Keeps a lost camera's reason current: what cut the stream is often not what keeps it away.
    pub fn explain_loss(&mut self, latest: impl FnOnce() -> Option<String>) {
        if let CameraState::Lost(why) = &mut self.camera
            && let Some(latest) = latest().filter(|latest| latest != why)
        {
            *why = latest;
            self.hub.change(|status| status.camera = self.camera.clone());
        }
    }

    /// Tells the pins that this thread is alive, while a paced replay waits for its next frame's time.
    pub fn keep_pins(&mut self, now: Duration) -> Result<()> {
        self.driver.ask(now, &self.demands)
    }

    /// How long it may be until [`Self::wait`] is called.
    pub fn patience(&self, now: Duration) -> Duration {
        let ends = self.rules.states().filter_map(|(_, end)| end).filter(|&end| end > now);
        ends.min().map_or(Duration::MAX, |end| end - now)
    }

    /// Ends a turn: gives the hub the counters and a sign of life.
    pub fn publish(&mut self, counts: Counts) {
        (self.counters.dropped, self.counters.corrupt) = (counts.dropped, counts.corrupt);
        let (since, frames_then) = self.rate_window;
        if since.elapsed() >= RATE_WINDOW {
            self.speed.frame_rate =
                (self.counters.frames - frames_then) as f32 / since.elapsed().as_secs_f32();
            self.rate_window = (Instant::now(), self.counters.frames);
        }
        self.hub.with_status(|status| (status.counters, status.speed) = (self.counters, self.speed));
    }

    /// Turns everything off, reports the totals, and waits for the last snapshots.
    pub fn finish(mut self, now: Duration, counts: Counts) -> Result<()> {
        self.rules.stop(now);
        let settled = self.settle(now, None);
        // A simulated pulse may run its course, so that a replay shows all of it.
        self.driver.catch_up(FOR_EVER);
        self.demands.iter_mut().for_each(|demand| demand.revoked = true);
        let revoked = self.driver.ask(now, &self.demands);
        self.publish(counts);
        self.reports.send(Report::Stats(self.counters));
        settled.and(revoked)
    }

    /// Gives the prepared frame to the gate, the network and the rules. Says whether the network ran.
    fn judge(&mut self, now: Duration, clock: &impl Fn() -> Duration) -> Result<bool> {
        let Placement { picture, input } = self.detector.placement();
        let [width, height] = picture.map(|pixels| pixels as f32);
        let placement =
            Rect::new(input.left / width, input.top / height, input.right / width, input.bottom / height);
        let moving = self.gate.look(now, self.detector.input(), placement);
        if !moving && !self.rules.need_inference(now) {
            self.rules.coast(now);
            return Ok(false);
        }
        if self.gate.relit() {
            self.rules.relight(now);
        }
        self.gate.inferred(now);
        self.detections.clear();
        self.detections.extend_from_slice(self.detector.infer()?);
        self.counters.inferences += 1;
        self.rules.observe(clock(), &self.detections, picture, |rect, since| self.gate.stirred(rect, since));
        Ok(true)
    }

    fn read_inputs(&mut self, now: Duration) -> Result<()> {
        if self.pir.as_mut().map(Pir::fired).transpose()? == Some(true) {
            self.awake_until = now + self.pir_hold.max(Duration::from_millis(1));
        }
        let switch = self.arm_switch.as_mut().map(|switch| switch.is_armed(self.started.elapsed()));
        let switched_off = switch.transpose()? == Some(false);
        let (was_off, remotely) =
            self.hub.with_status(|status| (status.disarmed_by_switch, status.disarmed_remotely));
        if switched_off != was_off {
            self.hub.change(|status| status.disarmed_by_switch = switched_off);
        }
        let armed = !switched_off && !remotely;
        if std::mem::replace(&mut self.armed, armed) != armed {
            self.rules.set_armed(now, armed);
            self.reports.send(Report::Armed(now, armed));
            self.settle(now, None)?;
        }
        Ok(())
    }

    fn set_camera(&mut self, now: Duration, state: CameraState) {
        match (&self.camera, &state) {
            (old, new) if old == new => return,
            (_, CameraState::Lost(why)) => self.reports.send(Report::CameraLost(now, why.clone())),
            (CameraState::Lost(_), _) => self.reports.send(Report::CameraBack(now)),
            _ => {}
        }
        self.camera = state.clone();
        self.hub.change(|status| status.camera = state);
    }

    /// Moves the pins to match the rules, then tells everybody else.
    fn settle(&mut self, now: Duration, frame: Option<&Frame>) -> Result<()> {
        let (lost, replay) = (matches!(self.camera, CameraState::Lost(_)), self.hub.layout().replay);
        let (fault, demands) = self.demands.split_last_mut().expect("there is always the fault's");
        for (demand, (alerts, end)) in demands.iter_mut().zip(self.rules.states()) {
            // A replay's holds run on its frames' clock, however slowly those come.
            let lease =
                end.map_or(Duration::ZERO, |end| if replay { FOR_EVER } else { end.saturating_sub(now) });
            *demand = Demand { alerts, lease: lease.min(self.longest_lease), revoked: lost || !self.armed };
        }
        fault.alerts = self.counters.camera_losses;
        fault.lease = if lost { FOR_EVER } else { Duration::ZERO };
        self.driver.catch_up(now);
        self.events.extend(self.rules.events());
        // On the frames' clock nothing waits for a pin, and a rule's line reads best before its outputs'.
        let moved =
            if self.hub.layout().can_wait() { None } else { Some(self.driver.ask(now, &self.demands)) };
        self.announce(frame);
        moved.unwrap_or_else(|| self.driver.ask(now, &self.demands))
    }

    fn announce(&mut self, frame: Option<&Frame>) {
        for &Event { rule, on, time } in &self.events {
            if !on {
                self.hub.rule_off(rule);
                self.reports.send(Report::Off(time, rule));
                continue;
            }
            let evidence = self.rules.evidence(rule);
            let labelled = evidence.iter().map(|detection| Labelled::new(detection, self.detector.labels()));
            let alert = self.hub.rule_on(rule, labelled.collect());
            self.reports.send(Report::On(time, alert.clone()));
            if let Some(frame) = frame {
                self.snapshots.take(alert, || self.picture(frame, evidence));
            }
        }
        self.events.clear();
    }

    fn picture(&self, frame: &Frame, detections: &[Detection]) -> Picture {
        let labels = self.detector.labels().clone();
        Picture { frame: frame.clone(), view: self.view, detections: detections.to_vec(), labels }
    }
}
