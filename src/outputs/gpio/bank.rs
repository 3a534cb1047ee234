//! The output pins themselves, and the one way to switch them all off for good.
//!
//! Only pin writes happen under this module's lock, so any thread may wait for it at any time.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use embedded_hal::digital::OutputPin;

/// How often a failing write of the inactive level is tried. A chip behind I2C can fail once.
const ATTEMPTS: usize = 3;

/// One output pin, in terms of active and inactive.
pub struct Output {
    write: Box<dyn FnMut(bool) -> Result<()> + Send>,
}

impl Output {
    /// Wraps a pin that is at its inactive level already. `name` is for errors.
    pub fn new(name: String, mut pin: impl OutputPin + Send + 'static, active_low: bool) -> Self {
        let write = move |active: bool| {
            let state = if active { "on" } else { "off" };
            let written = pin.set_state((active != active_low).into());
            written.map_err(|error| anyhow!("cannot switch {name} {state}: {error:?}"))
        };
        Self { write: Box::new(write) }
    }

    fn switch_off(&mut self) -> Result<()> {
        (1..ATTEMPTS).fold((self.write)(false), |result, _| result.or_else(|_| (self.write)(false)))
    }
}

#[derive(Default)]
struct Pins {
    outputs: Vec<Output>,
    shut: bool,
    paused: bool,
}

impl Pins {
    /// Tries every pin, whatever the others do.
    fn switch_off(&mut self) -> Result<()> {
        self.outputs.iter_mut().map(Output::switch_off).fold(Ok(()), Result::and)
    }
}

/// Every output pin of a run. With none added, as in a dry run, writes go nowhere.
#[derive(Default)]
pub struct Bank(Mutex<Pins>);

impl Bank {
    /// Adds the next output.
    pub fn add(&self, output: Output) {
        self.lock().outputs.push(output);
    }

    /// Switches one output. After [`Self::shut`] it does nothing.
    pub fn set(&self, index: usize, active: bool) -> Result<()> {
        let mut pins = self.lock();
        let shut = pins.shut;
        match pins.outputs.get_mut(index) {
            Some(output) if !shut && active => (output.write)(true),
            Some(output) if !shut => output.switch_off(),
            _ => Ok(()),
        }
    }

    /// Switches every output off, and keeps it so.
    pub fn shut(&self) -> Result<()> {
        let mut pins = self.lock();
        pins.shut = true;
        pins.switch_off()
    }

    /// Switches every output off, and lets none come on until `pause` returns.
    pub fn off_during(&self, pause: impl FnOnce()) -> Result<()> {
        let mut pins = self.lock();
        pins.switch_off()?;
        pins.paused = true;
        pause();
        Ok(())
    }

    /// Whether [`Self::off_during`] has switched the outputs off since the last call.
    pub(super) fn take_pause(&self) -> bool {
        std::mem::take(&mut self.lock().paused)
    }

    fn lock(&self) -> MutexGuard<'_, Pins> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Bank {
    fn drop(&mut self) {
        if !self.lock().shut
            && let Err(error) = self.shut()
        {
            log::error!("{error}");
        }
    }
}
