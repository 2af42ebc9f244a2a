//! How fast each card is, by its maker's data sheet.

use crate::cards::Kernels;
use crate::{Card, Timing};

/// PCIe 4.0 with 16 lanes, in GB/s each way.
const PCIE: f64 = 32.0;
/// The cards of the published runs that step times were compared with.
const COMPARED: [&str; 3] = ["t4", "a100", "3090"];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Speed {
    /// Operations a second on fp32.
    pub float: f64,
    /// The same for dense products of 16-bit operands that are summed in fp32, as PyTorch's are.
    pub half: f64,
    /// Bytes a second to and from its memory.
    pub memory: f64,
    /// Bytes a second to another card, each way.
    pub link: f64,
}

/// From TFLOPS and GB/s.
const fn speed(float: f64, half: f64, memory: f64, link: f64) -> Speed {
    Speed { float: float * 1e12, half: half * 1e12, memory: memory * 1e9, link: link * 1e9 }
}

impl Speed {
    /// Stands in for a GPU of which only the size is known: an A100.
    pub(crate) const USUAL_GPU: Self = speed(19.5, 312.0, 2039.0, 300.0);
    /// A few cores, on which 16 bits are no faster.
    pub(crate) const USUAL_CPU: Self = speed(0.3, 0.3, 25.0, 25.0);
    pub(crate) const TO_THE_HOST: f64 = PCIE * 1e9;

    /// Data sheets give the rates at the boost clock. A card of 70 W cannot keep that up on its tensor cores, and
    /// falls towards its base clock. These are in MHz.
    const fn between_clocks(self, base: f64, boost: f64) -> Self {
        Self {
            half: self.half * (base + boost) / 2.0 / boost,
            float: self.float * (base + boost) / 2.0 / boost,
            ..self
        }
    }
}

impl Card {
    pub(crate) fn speed(&self) -> Option<Speed> {
        Some(match (self.model, self.marketed_gb[0]) {
            ("2080ti", _) => speed(13.4, 53.8, 616.0, PCIE / 2.0),
            ("3060", _) => speed(12.7, 25.5, 360.0, PCIE),
            ("3070", _) => speed(20.3, 40.6, 448.0, PCIE),
            ("3080", _) => speed(29.8, 59.5, 760.0, PCIE),
            ("3090", _) => speed(35.6, 71.0, 936.0, PCIE),
            ("4060", _) => speed(15.1, 30.2, 272.0, PCIE / 2.0),
            ("4060ti", _) => speed(22.1, 44.1, 288.0, PCIE / 2.0),
            ("4070", _) => speed(29.1, 58.3, 504.0, PCIE),
            ("4080", _) => speed(48.7, 97.5, 717.0, PCIE),
            ("4090", _) => speed(82.6, 165.2, 1008.0, PCIE),
            ("5070", _) => speed(30.9, 61.7, 672.0, PCIE * 2.0),
            ("5080", _) => speed(56.3, 112.6, 960.0, PCIE * 2.0),
            ("5090", _) => speed(104.8, 209.5, 1792.0, PCIE * 2.0),
            ("a4000", _) => speed(19.2, 76.7, 448.0, PCIE),
            ("a5000", _) => speed(27.8, 111.1, 768.0, PCIE),
            ("a6000", _) => speed(38.7, 154.8, 768.0, PCIE),
            ("6000ada", _) => speed(91.1, 364.2, 960.0, PCIE),
            ("pro6000", _) => speed(125.0, 503.8, 1792.0, PCIE * 2.0),
            ("p100", _) => speed(9.3, 18.7, 732.0, PCIE / 2.0),
            ("v100", _) => speed(15.7, 125.0, 900.0, 150.0),
            ("t4", _) => speed(8.1, 65.0, 320.0, PCIE / 2.0).between_clocks(585.0, 1590.0),
            ("l4", _) => speed(30.3, 121.0, 300.0, PCIE).between_clocks(795.0, 2040.0),
            ("a10", _) => speed(31.2, 125.0, 600.0, PCIE),
            ("a10g", _) => speed(35.0, 70.0, 600.0, PCIE),
            ("a30", _) => speed(10.3, 165.0, 933.0, PCIE),
            ("a40", _) => speed(37.4, 149.7, 696.0, PCIE),
            ("l40s", _) => speed(91.6, 362.0, 864.0, PCIE),
            ("a100", 40) => speed(19.5, 312.0, 1555.0, 300.0),
            ("a100", _) => Speed::USUAL_GPU,
            ("h100", _) => speed(67.0, 989.0, 3350.0, 450.0),
            ("h100nvl", _) => speed(60.0, 835.0, 3900.0, 300.0),
            ("gh200", _) => speed(67.0, 989.0, 4000.0, 450.0),
            ("h200", _) => speed(67.0, 989.0, 4800.0, 450.0),
            ("b200", _) => speed(75.0, 2250.0, 7700.0, 900.0),
            ("jetsonagxorin", _) => speed(5.3, 43.0, 205.0, PCIE),
            ("gb10", _) => speed(31.0, 125.0, 273.0, 25.0),
            ("7900xtx", _) => speed(61.4, 122.8, 960.0, PCIE),
            ("ryzenaimax", _) => speed(29.7, 59.4, 256.0, PCIE),
            ("mi250x", _) => speed(47.9, 191.5, 1638.0, 100.0),
            ("mi300x", _) => speed(163.4, 1307.0, 5300.0, 448.0),
            // Apple's chips differ severalfold at one size of memory.
            _ => return None,
        })
    }
}

/// The speed to count with, and what it rests on.
pub(crate) fn of(card: Option<Card>, kernels: Kernels) -> (Speed, Timing) {
    match (card.and_then(|card| Some((card.speed()?, card.model))), kernels) {
        (_, Kernels::Cpu) => (Speed::USUAL_CPU, Timing::Nominal),
        (Some((speed, model)), _) if COMPARED.contains(&model) => (speed, Timing::Compared),
        (Some((speed, _)), _) => (speed, Timing::Extrapolated),
        // One of the middle of Apple's range, which has no units for 16-bit products.
        (None, Kernels::Metal) => (speed(9.0, 9.0, 273.0, PCIE), Timing::Nominal),
        (None, _) => (Speed::USUAL_GPU, Timing::Nominal),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_card_but_apples_has_a_speed() {
        assert!(Card::all().iter().all(|card| card.speed().is_some() == (card.kernels != Kernels::Metal)));
    }
}
