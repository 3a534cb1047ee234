use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use embedded_hal::digital::{ErrorKind, ErrorType, OutputPin};
use embedded_hal_mock::eh1::digital::{Mock, State, Transaction};
use proptest::prelude::*;

use super::machine::Chip;
use super::*;
use crate::catalog::{BOARDS, Board};
use crate::rules::tests::{PERSON, Scene, ms, person_rule, seeded, seen};
use crate::rules::{Rule, Trigger};
use crate::spec::BoardSpec;

/// A pin that sends each level written to it, and fails once nobody listens.
pub struct Wire(Sender<bool>);

impl ErrorType for Wire {
    type Error = ErrorKind;
}

impl OutputPin for Wire {
    fn set_low(&mut self) -> Result<(), ErrorKind> {
        self.0.send(false).map_err(|_| ErrorKind::Other)
    }

    fn set_high(&mut self) -> Result<(), ErrorKind> {
        self.0.send(true).map_err(|_| ErrorKind::Other)
    }
}

/// Adds an output to `bank`, and returns its levels.
pub fn wire(bank: &Bank, active_low: bool) -> Receiver<bool> {
    let (sender, levels) = channel();
    bank.add(Output::new("GPIO17".into(), Wire(sender), active_low));
    levels
}

/// The next level, however busy the machine is.
pub fn next(levels: &Receiver<bool>) -> bool {
    levels.recv_timeout(Duration::from_secs(30)).expect("the pin did not move")
}

fn machine(board: &str, chips: &[(u32, &str)]) -> Machine {
    let chip = |&(number, label): &(u32, &str)| Chip {
        name: format!("gpiochip{number}"),
        label: label.into(),
        lines: 256,
    };
    Machine { board: Board::named(board), chips: Some(chips.iter().map(chip).collect()), unreadable: None }
}

fn locate(machine: &Machine, pin: &str) -> Result<String, String> {
    let address = machine.locate(&pin.parse().unwrap()).map_err(|error| format!("{error:#}"))?;
    Ok(address.line_name().to_string())
}

#[test]
fn pins_have_three_spellings_and_a_bare_number_is_refused() {
    for (text, name) in [
        ("GPIO17", "GPIO17"),
        (" gpio 17", "GPIO17"),
        ("Pin11", "pin11"),
        ("/dev/gpiochip0:3", "gpiochip0:3"),
    ] {
        assert_eq!(text.parse::<PinName>().unwrap().to_string(), name);
    }
    let bare = "17".parse::<PinName>().unwrap_err().0;
    assert!(["GPIO17", "pin17", "CHIP:OFFSET"].iter().all(|spelling| bare.contains(spelling)), "{bare}");
    assert!(["", "GPIO", ":3", "chip:", "GPIO-1", "led"].iter().all(|text| text.parse::<PinName>().is_err()));
    assert!(PinName::Bcm(17).same_as(&PinName::Position(11)));
    assert!(!PinName::Bcm(11).same_as(&PinName::Position(11)));
}

#[test]
fn boards_are_recognised_by_their_most_specific_entry() {
    for (compatible, name) in [
        ("raspberrypi,model-zero-2-w\0brcm,bcm2837\0", Some("pi-zero-2w")),
        ("raspberrypi,3-model-b\0brcm,bcm2837\0", Some("pi3")),
        ("raspberrypi,400\0brcm,bcm2711\0", Some("pi4")),
        ("raspberrypi,5-model-b\0brcm,bcm2712\0", Some("pi5")),
        ("nvidia,p3449-0000-b00+p3448-0000-b00\0nvidia,jetson-nano\0nvidia,tegra210\0", Some("jetson-nano")),
        (
            "nvidia,p3768-0000+p3767-0005-super\0nvidia,p3767-0005\0nvidia,tegra234\0",
            Some("jetson-orin-nano"),
        ),
        ("nvidia,p3737-0000+p3701-0000\0nvidia,tegra234\0", None),
        ("linux,dummy-virt\0", None),
    ] {
        assert_eq!(Board::recognise(compatible.as_bytes()).map(|board| board.name), name);
    }
}

#[test]
fn every_board_numbers_the_header_alike() {
    let pi = Board::named("pi4").unwrap();
    for pin in BOARDS.iter().flat_map(|board| board.pins) {
        assert_eq!(PinName::Position(pin.position).on(pi).unwrap().bcm, pin.bcm);
    }
    assert_eq!(locate(&machine("jetson-nano", &[(0, "tegra-gpio")]), "pin11").unwrap(), "gpiochip0:50");
    assert_eq!(
        locate(&machine("jetson-orin-nano", &[(0, "tegra234-gpio")]), "GPIO17").unwrap(),
        "gpiochip0:112"
    );
}

#[test]
fn an_impossible_board_file_is_refused() {
    let parse =
        |pins| BoardSpec::parse(&format!("title = 'B'\ncompatible = ['b']\nchip = 'c'\npins = [{pins}]"));
    assert!(parse("{ position = 7, bcm = 4, offset = 4 }").is_ok());
    assert!(parse("{ position = 41, bcm = 4, offset = 4 }").is_err());
    assert!(parse("{ position = 7, bcm = 4, offset = 4 }, { position = 8, bcm = 5, offset = 4 }").is_err());
    assert!(parse("{ position = 7, bcm = 4, offset = 4, pull = 'up' }").is_err());
}

#[test]
fn the_headers_chip_is_found_by_label_whatever_its_number() {
    for number in [0, 4, 15] {
        let pi = machine("pi5", &[(1, "gpio-brcmstb@107d508500"), (number, "pinctrl-rp1"), (10, "other")]);
        for pin in ["GPIO17", "pin11", "pinctrl-rp1:17"] {
            assert_eq!(locate(&pi, pin).unwrap(), format!("gpiochip{number}:17"));
        }
    }
}

#[test]
fn a_missing_pin_says_what_there_is() {
    let other = machine("", &[(0, "pl061"), (1, "twin"), (2, "twin")]);
    for (machine, pin, advice) in [
        (&other, "GPIO17", "gpiochip0 (pl061)"),
        (&other, "gpiochip7:1", "no GPIO chip is called gpiochip7"),
        (&other, "twin:1", "more than one"),
        (&other, "pl061:256", "has 256 lines"),
        (&machine("", &[]), "GPIO17", "--dry-run"),
        (&machine("pi4", &[]), "pin6", "use one of [3, 5, 7, 8,"),
    ] {
        let error = locate(machine, pin).unwrap_err();
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn a_pin_that_idles_at_its_active_level_is_refused_in_every_spelling() {
    let pi = machine("pi4", &[(0, "pinctrl-bcm2711")]);
    let check =
        |pin: &str, active_low| pi.check_idle_level(&pi.locate(&pin.parse().unwrap()).unwrap(), active_low);
    assert!(check("GPIO17", false).is_ok() && check("GPIO5", true).is_ok());
    assert!(check("GPIO17", true).unwrap_err().0.contains("use one of GPIO5, GPIO6,"));
    assert!(check("pin7", false).unwrap_err().0.contains("use one of pin11, pin15,"));
    assert!(check("gpiochip0:4", false).is_err());
    assert!(check("GPIO14", false).is_err() && check("GPIO14", true).is_err());
}

/// Plays `(time, alerts, lease)` for each source to one output, and returns its edges' times.
fn edges(timing: Timing, script: &[(u64, [(u64, u64); 2])]) -> Vec<u64> {
    let (sender, edges) = channel();
    let report = move |edge: Edge| sender.send(edge.time.as_millis() as u64).unwrap();
    let mut driver =
        Driver::new(vec![Timer::new(timing, [0, 1])], Arc::default(), Clock::Frames, report).unwrap();
    for (time, asked) in script {
        let demands = asked.map(|(alerts, lease)| Demand { alerts, lease: ms(lease), revoked: false });
        driver.ask(ms(*time), &demands).unwrap();
    }
    driver.catch_up(ms(u32::MAX.into()));
    edges.try_iter().collect()
}

const IDLE: (u64, u64) = (0, 0);

#[test]
fn a_shared_level_is_on_while_any_rule_is() {
    let script = [(100, [(1, 5000), IDLE]), (200, [(1, 5000), (1, 5000)]), (300, [(1, 0), (1, 700)])];
    assert_eq!(edges(Timing::default(), &script), [100, 1000]);
}

#[test]
fn past_its_maximum_an_output_waits_for_a_new_alert() {
    let timing = Timing { max_on: Some(ms(1000)), ..Timing::default() };
    let script = [
        (0, [(1, 9000), IDLE]),
        (2000, [(1, 9000), IDLE]),
        (3000, [(1, 9000), (1, 500)]),
        (5000, [(2, 200), (1, 0)]),
    ];
    assert_eq!(edges(timing, &script), [0, 1000, 3000, 3500, 5000, 5200]);
}

#[test]
fn a_delayed_pulse_outlives_its_rule_and_is_dropped_in_the_cooldown() {
    let timing = Timing { pulse: Some(ms(200)), delay: ms(400), cooldown: ms(1000), max_on: None };
    let script = [
        (0, [(1, 50), IDLE]),
        (500, [(2, 50), IDLE]),
        (1599, [(3, 9000), IDLE]),
        (1700, [(3, 9000), (1, 50)]),
    ];
    assert_eq!(edges(timing, &script), [400, 600, 2100, 2300]);
}

#[test]
fn a_level_comes_on_when_its_cooldown_ends() {
    let timing = Timing { cooldown: ms(1000), ..Timing::default() };
    assert_eq!(edges(timing, &[(0, [(1, 100), IDLE]), (500, [(2, 1000), IDLE])]), [0, 100, 1100, 1500]);
}

#[test]
fn revoking_ends_a_pulse_and_a_frozen_process_fires_none_late() {
    let timing = Timing { pulse: Some(ms(5000)), delay: ms(100), ..Timing::default() };
    let alert = |alerts, revoked| [Demand { alerts, lease: ms(0), revoked }];
    let mut timer = Timer::new(timing, [0]);
    timer.ask(ms(0), &alert(1, false));
    timer.advance(ms(100));
    assert!(timer.is_active());
    timer.ask(ms(200), &alert(1, true));
    assert!(!timer.is_active());
    timer.ask(ms(300), &alert(2, false));
    timer.advance(ms(60_000));
    assert_eq!((timer.is_active(), timer.deadline(ms(60_000))), (false, None));
}

fn real_driver(bank: &Arc<Bank>, outputs: usize) -> Driver {
    Driver::new(vec![Timer::new(Timing::default(), [0]); outputs], bank.clone(), Clock::Real, |_| {}).unwrap()
}

fn lease(time: u64) -> [Demand; 1] {
    [Demand { alerts: 1, lease: ms(time), revoked: false }]
}

#[test]
fn a_pin_goes_off_by_itself_when_nobody_calls_again() {
    let bank = Arc::default();
    let (levels, start) = (wire(&bank, true), Instant::now());
    let mut driver = real_driver(&bank, 1);
    // A shorter lease must wake a thread that sleeps on a longer one.
    driver.ask(ms(0), &lease(3_600_000)).unwrap();
    assert_eq!(levels.try_recv(), Ok(false));
    std::thread::sleep(ms(20));
    driver.ask(ms(20), &lease(50)).unwrap();
    assert!(next(&levels));
    assert!(start.elapsed() >= ms(70));
}

#[test]
fn after_a_pause_an_output_is_reported_off_until_it_goes_on_anew() {
    let (bank, (sender, edges)) = (Arc::<Bank>::default(), channel());
    let report = move |edge: Edge| sender.send((edge.time, edge.active)).unwrap();
    let timers = vec![Timer::new(Timing::default(), [0])];
    let mut driver = Driver::new(timers, bank.clone(), Clock::Frames, report).unwrap();
    driver.ask(ms(0), &lease(500)).unwrap();
    bank.off_during(|| {}).unwrap();
    driver.ask(ms(100), &lease(500)).unwrap();
    driver.ask(ms(200), &lease(500)).unwrap();
    driver.ask(ms(900), &[Demand { alerts: 2, ..lease(500)[0] }]).unwrap();
    assert_eq!(edges.try_iter().collect::<Vec<_>>(), [(ms(0), true), (ms(100), false), (ms(900), true)]);
}

#[test]
fn a_failed_write_turns_the_other_pins_off_for_good() {
    let bank = Arc::default();
    let (before, _, after) = (wire(&bank, false), drop(wire(&bank, false)), wire(&bank, false));
    let error = real_driver(&bank, 3).ask(ms(0), &lease(60_000)).unwrap_err();
    assert!(error.to_string().contains("cannot switch GPIO17"), "{error}");
    assert_eq!(before.try_iter().take(2).collect::<Vec<_>>(), [true, false]);
    assert!(after.try_iter().all(|level| !level));
}

#[test]
fn a_shut_or_dropped_bank_is_inactive() {
    let mut pin = Mock::new(&[State::Low, State::High, State::Low, State::High].map(Transaction::set));
    let bank = Bank::default();
    bank.add(Output::new("relay".into(), pin.clone(), true));
    bank.set(0, true).unwrap();
    bank.off_during(|| {}).unwrap();
    bank.set(0, true).unwrap();
    bank.shut().unwrap();
    bank.set(0, true).unwrap();
    pin.done();

    let bank = Bank::default();
    let levels = wire(&bank, false);
    bank.set(0, true).unwrap();
    drop(bank);
    assert_eq!(levels.iter().collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_bouncing_arm_switch_changes_once() {
    use State::{High, Low};
    let mut pin = Mock::new(&[Low, High, Low, High, High, High].map(Transaction::get));
    let mut switch = ArmSwitch::new(pin.clone(), true);
    let positions = [0, 100, 110, 120, 160, 170].map(|time| switch.is_armed(ms(time)).unwrap());
    assert_eq!(positions, [true, true, true, true, true, false]);
    pin.done();
}

#[test]
fn notes_keep_each_lines_polarity_until_it_is_off() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("file"), "").unwrap();
    let records = Records(vec![folder.path().join("file/unwritable"), folder.path().join("pins")]);
    let address = machine("pi4", &[(3, "pinctrl-bcm2711")]).locate(&PinName::Position(29)).unwrap();
    records.note(&address, true);
    std::fs::write(folder.path().join("pins/gpiochip0:1"), "active").unwrap();
    assert_eq!(records.list(), [(PinName::Line("gpiochip3".into(), 5), true)]);
    records.forget(&address);
    assert_eq!(records.list(), []);
}

#[derive(Clone, Debug)]
enum Step {
    Frame(Vec<f32>),
    Still,
    Nothing,
    Lost,
    Armed(bool),
}

fn steps() -> impl Strategy<Value = Vec<(i64, Step)>> {
    let step = prop_oneof![
        12 => prop::collection::vec(0.0_f32..0.9, 0..3).prop_map(Step::Frame),
        3 => Just(Step::Still),
        2 => Just(Step::Nothing),
        1 => Just(Step::Lost),
        1 => prop::bool::weighted(0.8).prop_map(Step::Armed),
    ];
    let year = 365 * 24 * 3_600_000_i64;
    let gap = prop_oneof![30 => 0_i64..400, 3 => -3000_i64..8000, 1 => Just(year)];
    prop::collection::vec((gap, step), 0..200)
}

fn rules() -> impl Strategy<Value = Rule> {
    (any::<bool>(), 0_u64..3000, prop_oneof![Just(0), 0_u64..3000]).prop_map(|(arrival, hold, cooldown)| {
        Rule {
            trigger: if arrival { Trigger::Arrival } else { Trigger::Presence },
            hold: ms(hold),
            cooldown: ms(cooldown),
            ..person_rule()
        }
    })
}

fn timings() -> impl Strategy<Value = Timing> {
    let times = (prop::option::of(1_u64..3000), 0_u64..500, prop_oneof![Just(0), 0_u64..3000], 1_u64..3000);
    times.prop_map(|(pulse, delay, cooldown, max_on)| Timing {
        pulse: pulse.map(ms),
        delay: ms(delay),
        cooldown: ms(cooldown),
        max_on: Some(ms(max_on)),
    })
}

#[test]
fn no_output_passes_its_maximum_on_time_or_fires_in_its_cooldown() {
    let activations = std::cell::Cell::new(0);
    seeded(500, (steps(), [rules(), rules()], timings()), |(steps, rules, timing)| {
        let (sender, edges) = channel();
        let report = move |edge| sender.send(edge).unwrap();
        let mut driver =
            Driver::new(vec![Timer::new(timing, [0, 1])], Arc::default(), Clock::Frames, report).unwrap();
        let (mut scene, mut time, mut latest) = (Scene::of(rules.to_vec()), 0_u64, ms(0));
        for (gap, step) in steps {
            time = time.saturating_add_signed(gap);
            let (now, rules) = (ms(time), &mut scene.rules);
            match &step {
                Step::Frame(places) => {
                    let found: Vec<_> =
                        places.iter().map(|&x| seen(PERSON, [x, 0.3, x + 0.1, 0.8])).collect();
                    rules.observe(now, &found, [1, 1], |_, _| true);
                }
                Step::Still => rules.coast(now),
                Step::Nothing => rules.wait(now),
                Step::Lost => rules.stop(now),
                Step::Armed(armed) => rules.set_armed(now, *armed),
            }
            let revoked = matches!(step, Step::Lost | Step::Armed(false));
            let demand = |(alerts, end): (u64, Option<Duration>)| Demand {
                alerts,
                lease: end.unwrap_or_default().saturating_sub(now),
                revoked,
            };
            latest = latest.max(now);
            driver.ask(latest, &rules.states().map(demand).collect::<Vec<_>>()).unwrap();
            scene.events.extend(rules.events());
        }
        driver.catch_up(Duration::MAX);

        let edges: Vec<Edge> = edges.try_iter().collect();
        activations.set(activations.get() + edges.len() / 2);
        assert!(edges.last().is_none_or(|edge| !edge.active));
        for pair in edges.windows(2) {
            let lasted = pair[1].time - pair[0].time;
            assert_ne!(pair[0].active, pair[1].active);
            assert!(if pair[0].active {
                Some(lasted) <= timing.max_on
            } else {
                lasted >= timing.cooldown.max(ms(20))
            });
        }
        for (index, rule) in rules.iter().enumerate() {
            let events: Vec<_> = scene.events.iter().filter(|event| event.rule == index).collect();
            assert!(events.windows(2).all(|pair| pair[0].on != pair[1].on));
            assert!(events.windows(2).all(|pair| pair[0].on || pair[1].time - pair[0].time >= rule.cooldown));
        }
    });
    assert!(activations.get() > 1000, "the cases hardly switch anything");
}
