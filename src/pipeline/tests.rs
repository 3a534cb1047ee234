//! The stages together, with the built-in model and pins that the test can see.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, channel, sync_channel};

use super::report::{Report, Sender};
use super::*;
use crate::frame::PixelFormat;
use crate::outputs::CameraState;
use crate::outputs::gpio::Pir;
use crate::outputs::gpio::tests::{next, wire};
use crate::preprocess::open_image;
use crate::rules::tests::ms;

const LIGHT: &str = "camera.source = '-'\n[outputs.light]\npin = 'GPIO17'\n[rules.person]\nwhen = 'person'\noutputs = 'light'\n";

fn person() -> Frame {
    open_image(&Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/1-person.jpg")).unwrap()
}

fn nobody() -> Frame {
    Frame::new(PixelFormat::Grey, 64, 48, vec![90; 64 * 48])
}

/// A live run whose printer never reads.
struct Rig {
    trigger: Trigger,
    hub: Arc<Hub>,
    pins: Vec<Receiver<bool>>,
    pir: Arc<AtomicBool>,
    now: Duration,
    _reports: Receiver<Report>,
    _wiring: Wiring,
}

impl Rig {
    fn new(text: &str) -> Self {
        let config = Config::parse(Path::new("test.toml"), text.into()).unwrap();
        let (mut wiring, pir) = (Wiring::default(), Arc::new(AtomicBool::new(false)));
        let pins = config.outputs.0.iter().map(|(_, output)| wire(&wiring.bank, output.active_low)).collect();
        let sensor = pir.clone();
        wiring.pir = config.inputs.pir.as_ref().map(|_| Pir::new(move || Ok(sensor.swap(false, Relaxed))));
        let hub = Hub::new(Layout { state_folder: None, ..layout(&config, false, false).unwrap() });
        let ((detector, rules), (queue, _reports)) = (load(&config).unwrap(), sync_channel(1));
        let trigger =
            Trigger::new(&config, detector, rules, &mut wiring, &hub, Sender { queue, hub: hub.clone() });
        Self { trigger: trigger.unwrap(), hub, pins, pir, now: Duration::ZERO, _reports, _wiring: wiring }
    }

    fn feed(&mut self, count: usize, frame: &Frame) -> &mut Self {
        for _ in 0..count {
            self.now += ms(100);
            assert!(self.trigger.frame(frame, false, || self.now).unwrap().is_none());
            self.trigger.publish(Default::default());
        }
        self
    }

    fn levels(&self, output: usize) -> Vec<bool> {
        self.pins[output].try_iter().collect()
    }
}

#[test]
fn one_detection_and_then_a_stalled_pipeline_ends_with_the_hold() {
    let mut rig = Rig::new(&format!("{LIGHT}hold = '300ms'"));
    rig.feed(2, &person());
    assert!(next(&rig.pins[0]) && !next(&rig.pins[0]));
}

#[test]
fn a_stalled_pipeline_cannot_keep_a_long_hold_on() {
    let mut rig = Rig::new(&format!("camera.lost_after = '300ms'\n{LIGHT}hold = '9m'"));
    rig.feed(2, &person());
    assert!(next(&rig.pins[0]) && !next(&rig.pins[0]));
}

#[test]
fn a_lost_camera_ends_even_a_pulse_and_drives_the_fault_pin() {
    let light = LIGHT.replace("'GPIO17'", "'GPIO17'\npulse = '5m'");
    let mut rig = Rig::new(&format!(
        "camera.fault_output = 'fault'\n{light}[outputs.fault]\npin = 'GPIO5'\nactive_low = true"
    ));
    rig.feed(2, &person());
    rig.trigger.lose_camera(rig.now, "unplugged".into()).unwrap();
    assert_eq!((rig.levels(0), rig.levels(1)), (vec![true, false], vec![false]));
    assert_eq!(rig.hub.status().camera, CameraState::Lost("unplugged".into()));
    rig.trigger.explain_loss(|| Some("wrong password".into()));
    rig.trigger.explain_loss(|| None);
    assert_eq!(rig.hub.status().camera, CameraState::Lost("wrong password".into()));

    assert!(rig.trigger.frame(&Frame::jpeg(Vec::new()), true, || rig.now).unwrap().is_some());
    assert!(rig.levels(1).is_empty(), "a corrupt frame is no camera");
    assert_eq!(rig.feed(1, &nobody()).levels(1), [true]);
}

#[test]
fn a_corrupt_frame_is_no_motion() {
    let mut rig = Rig::new(LIGHT);
    rig.feed(5, &nobody());
    let mut cut_off = person();
    cut_off.bytes.truncate(cut_off.bytes.len() / 2);
    assert!(rig.trigger.frame(&cut_off, false, || rig.now).unwrap().is_some());
    let counters = rig.feed(5, &nobody()).hub.status().counters;
    assert_eq!((counters.frames, counters.inferences), (10, 1));
}

#[test]
fn a_disarm_turns_the_pins_off_without_a_frame() {
    let mut rig = Rig::new(&format!("camera.lost_after = '9m'\n{LIGHT}hold = '9m'"));
    rig.feed(2, &person()).hub.set_armed(false).unwrap_err();
    rig.trigger.wait(rig.now).unwrap();
    assert_eq!(rig.feed(3, &person()).levels(0), [true, false]);
    rig.hub.set_armed(true).unwrap_err();
    rig.feed(1, &person());
    assert!(next(&rig.pins[0]));
}

#[test]
fn a_disarm_survives_a_restart_that_can_undo_it() {
    let folder = tempfile::tempdir().unwrap();
    let restart = || {
        let hub = Hub::new(Layout { state_folder: Some(folder.path().join("state")), ..Layout::default() });
        assert!(hub.status().armed());
        hub.restore_arming();
        hub
    };
    for armed in [false, false, true, true] {
        restart().set_armed(armed).unwrap();
        assert_eq!(restart().status().armed(), armed);
    }
}

#[test]
fn detection_sleeps_until_the_pir_fires_and_stays_awake_for_whoever_it_found() {
    let mut rig = Rig::new(&format!("{LIGHT}[inputs.pir]\npin = 'GPIO24'\nhold = '100ms'"));
    let status = rig.feed(20, &person()).hub.status();
    assert_eq!((status.asleep, status.counters.inferences), (true, 0));
    rig.pir.store(true, Relaxed);
    assert!(rig.feed(40, &person()).hub.status().rules[0].on);
    let status = rig.feed(30, &nobody()).hub.status();
    assert!(status.asleep && !status.rules[0].on);
}

#[test]
fn pins_move_at_once_while_the_disk_the_broker_and_stdout_take_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "camera.lost_after = '9m'\n{LIGHT}hold = '9m'\n[snapshots]\nfolder = {:?}",
        file.path().join("shots")
    );
    let (mut rig, person) = (Rig::new(&text), person());
    let _broker = rig.hub.subscribe();
    (0..300).for_each(|_| rig.hub.change(|_| {}));
    for _ in 0..3 {
        assert_eq!(rig.feed(2, &person).levels(0), [true]);
        rig.trigger.lose_camera(rig.now, String::new()).unwrap();
        assert_eq!(rig.levels(0), [false]);
        // Past the least time that an output stays off.
        thread::sleep(ms(20));
    }
    rig.trigger.finish(rig.now, Default::default()).unwrap();
    let status = rig.hub.status();
    assert!(status.snapshots_failed == 3 && status.changes_dropped > 50, "{status:?}");
    assert!(rig.hub.alerts().iter().all(|alert| alert.jpeg.get().is_some()));
}

#[test]
fn a_frame_is_copied_only_for_somebody_who_waits() {
    let mut rig = Rig::new(LIGHT);
    rig.hub.show(|| unreachable!("nobody is watching"));
    assert!(rig.hub.picture(ms(1)).is_none());
    let hub = rig.hub.clone();
    let watcher = thread::spawn(move || hub.picture(ms(30_000)));
    while !watcher.is_finished() {
        rig.feed(1, &person());
    }
    assert_eq!(watcher.join().unwrap().unwrap().labelled()[0].label, "person");
}

#[test]
fn a_panic_or_a_stop_during_a_blocked_call_leaves_the_pins_off() {
    for panics in [true, false] {
        let bank = Arc::new(Bank::default());
        let (levels, stop, (_never, blocked)) = (wire(&bank, false), Stop::new(&bank), channel::<()>());
        let stopper = stop.clone();
        let result = stop.supervise(move || {
            bank.set(0, true)?;
            assert!(!panics, "a bug");
            thread::spawn(move || stopper.request(None));
            Ok(blocked.recv()?)
        });
        assert_eq!(result.is_err(), panics);
        assert_eq!(levels.try_iter().collect::<Vec<_>>(), [true, false]);
    }
}

#[test]
fn a_panic_in_any_other_thread_shuts_the_pins() {
    // The panic hook is the whole process's, so the test runs itself in a process of its own.
    const ALONE: &str = "TRIPCAM_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let output = command.arg("a_panic_in_any_other_thread").env(ALONE, "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
    let bank = Arc::new(Bank::default());
    let (levels, stop) = (wire(&bank, false), Stop::new(&bank));
    stop.on_panics();
    bank.set(0, true).unwrap();
    thread::spawn(|| panic!("a bug")).join().unwrap_err();
    assert!(stop.is_requested());
    assert_eq!(levels.try_iter().collect::<Vec<_>>(), [true, false]);
}
