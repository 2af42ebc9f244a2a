//! Which bytes are live, and the moments at which they peak.

use std::cell::RefCell;
use std::rc::Rc;

use crate::Phase;
use crate::allocator::Event;
use crate::size::Size;

/// What a tensor is held as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Holding {
    Weights,
    Gradients,
    Optimizer,
    Activations,
    Logits,
    KvCache,
}

/// What is live at one point of a step.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    pub phase: Phase,
    pub total: Size,
    parts: [Size; 6],
}

impl Moment {
    pub(crate) fn part(&self, holding: Holding) -> Size {
        self.parts[holding as usize]
    }

    pub(crate) fn add(&mut self, holding: Holding, bytes: Size) {
        self.parts[holding as usize] += bytes;
        self.total += bytes;
    }
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub now: Moment,
    rising: bool,
    /// Each moment that is the peak of its phase at some batch, and a few more.
    peaks: Vec<Moment>,
    pub events: Vec<Event>,
    allocations: usize,
}

impl Ledger {
    pub(super) fn enter(&mut self, phase: Phase) {
        self.note_peak();
        (self.now.phase, self.rising) = (phase, true);
    }

    pub(super) fn take_peaks(&mut self) -> Vec<Moment> {
        self.note_peak();
        std::mem::take(&mut self.peaks)
    }

    fn note_peak(&mut self) {
        let now = &self.now;
        let covers = |a: &Moment, b: &Moment| a.phase == b.phase && a.total.covers(b.total);
        if std::mem::take(&mut self.rising) && !self.peaks.last().is_some_and(|last| covers(last, now)) {
            while self.peaks.pop_if(|last| covers(now, last)).is_some() {}
            self.peaks.push(*now);
        }
    }
}

/// Bytes that are live until this is dropped.
#[derive(Debug)]
pub(super) struct Storage {
    pub bytes: Size,
    holding: Holding,
    /// Its number among the ledger's allocations. One that is empty has none.
    number: Option<usize>,
    ledger: Rc<RefCell<Ledger>>,
}

impl Storage {
    pub(super) fn new(ledger: &Rc<RefCell<Ledger>>, holding: Holding, bytes: Size) -> Rc<Self> {
        let mut number = None;
        if bytes != Size::default() {
            let mut open = ledger.borrow_mut();
            open.now.add(holding, bytes);
            open.rising = true;
            open.events.push(Event::Allocate(bytes));
            number = Some(open.allocations);
            open.allocations += 1;
        }
        Rc::new(Self { bytes, holding, number, ledger: Rc::clone(ledger) })
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        let mut ledger = self.ledger.borrow_mut();
        ledger.events.push(Event::Free(number));
        ledger.note_peak();
        ledger.now.add(self.holding, self.bytes.scaled(-1.0));
    }
}
