//! Connects the stages and owns the threads.
//!
//! ```text
//! thread      does                                              may block on
//! caller's    waits for a signal or the end; shuts the pins     nothing else
//! pipeline    camera -> gate -> network -> rules -> pins        the camera, the network, the log
//! pins        ends pulses, holds and maximum on-times           nothing else
//! print       events to stdout                                  stdout
//! encode, save, and the services' own                           the disk, the network
//! ```

mod report;
mod services;
mod stop;
#[cfg(test)]
mod tests;
mod trigger;
mod wiring;

use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
pub use report::Format;
use report::Reporter;
pub(crate) use services::check as check_services;
use stop::Stop;
use trigger::Trigger;
use wiring::Wiring;

use crate::camera::{Camera, Capture};
use crate::config::{Config, state_folder};
use crate::detector::Detector;
use crate::frame::Frame;
use crate::model::Model;
use crate::outputs::gpio::Bank;
use crate::outputs::{Hub, Layout};
use crate::rules::Rule;

/// The longest wait for a frame, after which inputs, arming and the watchdog get their turn.
const TURN: Duration = Duration::from_millis(250);

/// Which of a config's pins a run touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pins {
    /// None. The outputs' states are only worked out.
    None,
    /// Its outputs. A replay then runs no faster than real time.
    Outputs,
    /// Its outputs and inputs.
    All,
}

/// Runs `config` until its source ends, a signal stops it or something fails, and prints events to `out`.
/// Every output is inactive when it returns.
///
/// It takes over the process's termination signals and panic hook, so a process calls it once.
pub fn run(config: Config, pins: Pins, format: Format, out: impl Write + Send + 'static) -> Result<()> {
    let bank = Arc::new(Bank::default());
    let stop = Stop::on_signals(&bank)?;
    stop.clone().supervise(move || {
        // First of all, since this is what turns off a pin that a killed run left on.
        let mut wiring = Wiring::claim(&config, pins, bank)?;
        let live = config.source()?.is_live();
        let (detector, rules) = load(&config)?;
        let hub = Hub::new(layout(&config, !live, pins == Pins::None)?);
        let mut services = services::start(&config, &hub)?;
        let mut camera = Camera::open(config.source()?, &config.camera_settings())?;
        stop.on_panics();
        let reporter = Reporter::start(&hub, format, out, stop.clone())?;
        let mut trigger = Trigger::new(&config, detector, rules, &mut wiring, &hub, reporter.sender())?;
        let watched = watch(&mut trigger, &mut camera, !live && pins != Pins::None, || {
            services.turn();
            !stop.is_requested()
        });
        if let Err(error) = watched {
            // From here the wait is limited, whatever the disk and stdout do.
            stop.request(Some(error));
        }
        let finished = trigger.finish(camera.now(), camera.counts());
        drop((wiring, camera));
        hub.close();
        finished.and(reporter.finish())
    })
}

/// Loads a config's model, and makes its rules.
pub fn load(config: &Config) -> Result<(Detector, Vec<Rule>)> {
    let model = Model::load(&config.model_files())?;
    let (rules, settings) = config.detection(&model.labels)?;
    Ok((Detector::new(model, &settings)?, rules))
}

fn layout(config: &Config, replay: bool, simulated: bool) -> Result<Layout> {
    Ok(Layout {
        camera: config.source()?.to_string(),
        replay,
        simulated,
        rules: config.rules.names().map(String::from).collect(),
        outputs: config
            .outputs
            .0
            .iter()
            .map(|(name, output)| (name.clone(), output.pin.to_string()))
            .collect(),
        zones: config.zones.0.iter().map(|(name, zone)| (name.clone(), zone.points.clone())).collect(),
        crop: config.view().crop,
        state_folder: state_folder(),
    })
}

/// Feeds `trigger` from `camera` for as long as `go_on` says so. A `paced` replay keeps to real time.
fn watch(
    trigger: &mut Trigger,
    camera: &mut Camera,
    paced: bool,
    mut go_on: impl FnMut() -> bool,
) -> Result<()> {
    let (mut frame, mut start) = (Frame::default(), None);
    while go_on() {
        match camera.next(&mut frame, trigger.patience(camera.now()).min(TURN))? {
            Capture::Frame { first } => {
                let start = *start.get_or_insert_with(Instant::now);
                while paced && start.elapsed() < frame.time && go_on() {
                    thread::sleep(frame.time.saturating_sub(start.elapsed()).min(TURN));
                    trigger.keep_pins(start.elapsed())?;
                }
                if let Some(corrupt) = trigger.frame(&frame, first, || camera.now())? {
                    camera.reject(&corrupt);
                }
            }
            Capture::Pending => {
                trigger.explain_loss(|| camera.trouble());
                trigger.wait(camera.now())?;
            }
            Capture::Lost(why) => trigger.lose_camera(camera.now(), why)?,
            Capture::End => break,
        }
        trigger.publish(camera.counts());
    }
    Ok(())
}
