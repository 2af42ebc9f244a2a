//! Common GPUs, found by name, with the memory that a program really gets on each.

use std::str::FromStr;

use serde::Serialize;

use self::Kernels::{BeforeAmpere, Metal, Nvidia, Rocm};
use crate::EstimateError;

/// A GPU that an estimate can be made for without having it.
///
/// Parse one from its name, such as `h100`, `a100-80gb` or `NVIDIA GeForce RTX 4090`. A name without a size means the
/// smallest size in [`Card::all`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Card {
    /// The card's name, with its size if it is sold in several.
    pub name: &'static str,
    /// The total that the CUDA or ROCm runtime reports, which is less than the marketed size.
    pub usable_bytes: u64,
    /// The name without a size, as `simplify` leaves it.
    #[serde(skip)]
    pub(crate) model: &'static str,
    /// The sizes that the card is marketed under, in GB.
    #[serde(skip)]
    pub(crate) marketed_gb: &'static [u32],
    #[serde(skip)]
    pub(crate) kernels: Kernels,
    /// Its memory is the host's.
    #[serde(skip)]
    pub(crate) is_unified: bool,
}

/// Which of PyTorch's kernels for attention a device has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kernels {
    #[default]
    Nvidia,
    /// No flash attention.
    BeforeAmpere,
    Rocm,
    Metal,
    Cpu,
}

const fn card(name: &'static str, model: &'static str, marketed_gb: &'static [u32], usable_mib: u64) -> Card {
    Card { name, usable_bytes: usable_mib << 20, model, marketed_gb, kernels: Kernels::Nvidia, is_unified: false }
}

/// The system lives in the same memory, so a run gets what Metal recommends: two thirds, or above 36 GB three quarters.
const fn unified(name: &'static str, model: &'static str, marketed_gb: &'static [u32; 1], kernels: Kernels) -> Card {
    let mib = marketed_gb[0] as u64 * 1024;
    Card {
        kernels,
        is_unified: true,
        ..card(name, model, marketed_gb, if mib > 36 * 1024 { mib * 3 / 4 } else { mib * 2 / 3 })
    }
}

impl Card {
    const fn with(self, kernels: Kernels) -> Self {
        Self { kernels, ..self }
    }
}

/// Totals in MiB. They vary by about 2% with the driver, so each is a low one among those that Linux users report.
///
/// "Seen" is a runtime's total in a public report that names the card; "derived" says what it was worked out from.
static CARDS: &[Card] = &[
    card("RTX 4060", "4060", &[8], 7_782),                           // seen
    card("RTX 4060 Ti 8GB", "4060ti", &[8], 7_782),                  // derived: the RTX 4060's
    card("RTX 3070", "3070", &[8], 7_819),                           // seen
    card("RTX 3080 10GB", "3080", &[10], 9_858), // derived: 10,240 less the 382 held back on an RTX 3060
    card("RTX 2080 Ti", "2080ti", &[11], 10_825).with(BeforeAmpere), // seen
    unified("Apple silicon 16GB", "apple", &[16], Metal),
    card("RTX 5070", "5070", &[12], 11_729), // derived: 12,226 less the 497 held back on an RTX 5090
    card("RTX 4070", "4070", &[12], 11_866), // seen
    card("RTX 3060 12GB", "3060", &[12], 11_906), // seen
    card("T4", "t4", &[16], 14_909).with(BeforeAmpere), // seen
    card("RTX 5080", "5080", &[16], 15_880), // seen
    card("RTX 4080", "4080", &[16], 15_940), // derived: 16,375 less the 435 held back on an RTX 4060 Ti
    card("RTX 4060 Ti 16GB", "4060ti", &[16], 15_944), // seen
    card("RTX A4000", "a4000", &[16], 16_117), // seen
    card("V100 16GB", "v100", &[16], 16_130).with(BeforeAmpere), // seen
    card("P100 16GB", "p100", &[16], 16_280).with(BeforeAmpere), // seen
    unified("Apple silicon 24GB", "apple", &[24], Metal),
    unified("Apple silicon 32GB", "apple", &[32], Metal),
    card("A10", "a10", &[24], 22_513),                           // seen
    card("A10G", "a10g", &[24], 22_513), // derived: the A10's, which agrees with a report of 22.0 GiB
    card("L4", "l4", &[24], 22_562),     // seen
    card("A30", "a30", &[24], 24_064),   // seen
    card("RTX 4090", "4090", &[24], 24_080), // seen
    card("RTX A5000", "a5000", &[24], 24_080), // seen
    card("RTX 3090", "3090", &[24], 24_121), // seen
    card("RX 7900 XTX", "7900xtx", &[24], 24_560).with(Rocm), // seen
    card("RTX 5090", "5090", &[32], 32_109), // seen
    card("V100 32GB", "v100", &[32], 32_494).with(BeforeAmpere), // seen
    unified("Apple silicon 48GB", "apple", &[48], Metal),
    card("A100 40GB", "a100", &[40], 40_326),       // seen
    card("A40", "a40", &[48], 45_363),              // seen, as 44.3 GiB
    card("L40S", "l40s", &[48], 45_455),            // seen
    card("RTX 6000 Ada", "6000ada", &[48], 48_537), // seen
    card("RTX A6000", "a6000", &[48], 48_569),      // seen; turning ECC on costs 3 GiB
    unified("Apple silicon 64GB", "apple", &[64], Metal),
    unified("Jetson AGX Orin 64GB", "jetsonagxorin", &[64], Nvidia),
    card("MI250X (one die)", "mi250x", &[64], 65_515).with(Rocm), // derived: ROCm's total on 64 GB devices
    card("H100 80GB", "h100", &[80], 81_090),                     // seen
    card("A100 80GB", "a100", &[80], 81_151),                     // seen
    card("H100 NVL", "h100nvl", &[94], 95_324),                   // seen
    card("GH200 96GB", "gh200", &[96, 480], 96_768),              // seen; the driver's "480GB" is the CPU's memory
    card("RTX PRO 6000", "pro6000", &[96], 97_247),               // seen
    unified("Apple silicon 128GB", "apple", &[128], Metal),
    unified("GB10 (DGX Spark)", "gb10", &[128], Nvidia),
    unified("Ryzen AI Max 128GB", "ryzenaimax", &[128], Rocm),
    card("H200", "h200", &[141], 143_155),                // seen
    card("B200", "b200", &[180, 192], 182_630),           // seen
    card("MI300X", "mi300x", &[192], 196_587).with(Rocm), // seen
];

/// Brands, sockets and memory types, which do not tell one card from another. A word comes before its own prefixes.
const FILLER: &str = "nvidia geforce tesla quadro rtx amd radeon instinct rx generation blackwell workstation server \
                      edition pcie sxm2 sxm3 sxm4 sxm5 sxm6 sxm oam hbm2e hbm2 hbm3e hbm3 (one die) (dgx spark) silicon";

/// No card's name is longer than this, so an error neither compares nor repeats the rest.
const LONGEST_NAME: usize = 80;

/// The Jaro-Winkler similarity below which a suggestion would be a guess.
const SIMILAR: f64 = 0.7;

impl Card {
    /// Every known card, in rising order of memory.
    pub fn all() -> &'static [Card] {
        CARDS
    }

    /// Its name as one word, for `--gpu`: `a100-80gb`.
    pub fn id(&self) -> String {
        self.name.split(" (").next().unwrap_or_default().to_lowercase().replace(' ', "-")
    }

    /// The simplified names that mean this card: its model, alone or followed by its size.
    fn spellings(&self) -> impl Iterator<Item = String> {
        let model = self.model;
        let with_size = move |size| ["", "g", "gb", "gib"].map(|unit| format!("{model}{size}{unit}"));
        std::iter::once(model.to_owned()).chain(self.marketed_gb.iter().flat_map(with_size))
    }
}

impl FromStr for Card {
    type Err = EstimateError;

    fn from_str(name: &str) -> Result<Self, EstimateError> {
        let wanted = simplify(name);
        // The table rises, so the first match for a name without a size is the smallest.
        let found = CARDS.iter().find(|card| card.spellings().any(|spelling| spelling == wanted));
        found.copied().ok_or_else(|| unknown(name))
    }
}

/// Drops case, separators and filler. Any other word stays, so that `4090 laptop` is not taken for an RTX 4090.
fn simplify(name: &str) -> String {
    // Filler goes while the separators are still there: without them, `SXM 40GB` would lose its 4 to `sxm4`.
    let mut text = FILLER.split(' ').fold(name.to_lowercase(), |text, word| text.replace(word, " "));
    text.retain(|c| !c.is_whitespace() && !"-_()".contains(c));
    // The low-power Max-Q board has the same memory, whereas a GeForce Max-Q is a laptop part with less.
    text.replace("pro6000maxq", "pro6000")
}

fn unknown(name: &str) -> EstimateError {
    let name: String = name.trim().chars().take(LONGEST_NAME).collect();
    let advice = match nearest(&simplify(&name)) {
        Some(card) => format!("the nearest known name is \"{}\"", card.name),
        None => format!("the known ones are {}", CARDS.iter().map(|card| card.name).collect::<Vec<_>>().join(", ")),
    };
    EstimateError::new(
        "gpu",
        format!("unknown GPU {name:?}: {advice}. For any other card, give its memory with --memory SIZE"),
    )
}

fn nearest(wanted: &str) -> Option<&'static Card> {
    let similarity = |card: &Card| card.spellings().map(|s| strsim::jaro_winkler(wanted, &s)).fold(0.0, f64::max);
    // Reversed, so that the smallest card wins a tie.
    let (card, score) = CARDS.iter().rev().map(|card| (card, similarity(card))).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (score >= SIMILAR).then_some(card)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(name: &str) -> String {
        name.parse::<Card>().expect_err(name).to_string()
    }

    #[test]
    fn the_table_rises_and_stays_a_little_under_the_marketed_sizes() {
        assert!(Card::all().is_sorted_by_key(|card| card.usable_bytes));
        for card in Card::all() {
            let marketed = u64::from(card.marketed_gb[0]) << 30;
            let least = if card.is_unified { marketed / 10 * 6 } else { marketed / 10 * 9 };
            assert!((least..marketed).contains(&card.usable_bytes), "{}", card.name);
        }
    }

    #[test]
    fn every_card_is_found_by_its_own_name() {
        for card in Card::all() {
            assert_eq!(card.name.parse::<Card>().unwrap(), *card);
            assert_eq!(card.id().parse::<Card>().unwrap(), *card);
        }
    }

    #[test]
    fn names_match_as_people_and_drivers_write_them() {
        let cases: &[(&str, &[&str])] = &[
            ("H100 80GB", &["h100", "H100-80GB", "NVIDIA H100 80GB HBM3", "H100 PCIe", " h100_sxm5\r\n"]),
            ("H100 NVL", &["h100-nvl", "NVIDIA H100 NVL 94GB"]),
            ("A100 80GB", &["a100-80gb", "A100 80G", "a100 80", "a10080gb", "NVIDIA A100 80GB PCIe", "A100 (80 GiB)"]),
            ("A100 40GB", &["NVIDIA A100-SXM4-40GB", "A100 SXM 40GB"]),
            ("V100 32GB", &["Tesla V100-SXM2-32GB"]),
            ("RTX 4090", &["rtx4090", "4090", "GeForce RTX 4090"]),
            ("RTX A6000", &["a6000"]),
            ("RTX 6000 Ada", &["NVIDIA RTX 6000 Ada Generation"]),
            ("RTX PRO 6000", &["NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"]),
            ("T4", &["Tesla T4"]),
            ("L40S", &["l40s"]),
            ("A10", &["a10", "A10 24G"]),
            ("A10G", &["a10g"]),
            ("GH200 96GB", &["NVIDIA GH200 480GB"]),
            ("MI250X (one die)", &["AMD Instinct MI250X"]),
            ("RX 7900 XTX", &["AMD Radeon RX 7900 XTX"]),
        ];
        for (expected, names) in cases {
            for name in *names {
                assert_eq!(name.parse::<Card>().unwrap().name, *expected, "{name}");
            }
        }
    }

    #[test]
    fn a_name_without_a_size_takes_the_smallest() {
        for (name, expected) in [("a100", "A100 40GB"), ("v100", "V100 16GB"), ("4060 ti", "RTX 4060 Ti 8GB")] {
            assert_eq!(name.parse::<Card>().unwrap().name, expected);
        }
    }

    #[test]
    fn a_different_card_is_refused() {
        let others = "4090 laptop,a100 64gb,a1000,3080 max-q,4070 ti,4090d,l40,t400,RTX 6000,RTX 4000,h20,7900 xt,\
                      GH200 144G HBM3e,A100-SXM4-80GB MIG 1g.10gb,2x a100,4090 笔记本,80gb,nvidia,";
        for name in others.split(',') {
            assert!(error(name).contains("--memory SIZE"), "{name}");
        }
    }

    #[test]
    fn an_error_names_the_nearest_card_or_else_all_of_them() {
        for (name, near) in [("4090 laptop", "RTX 4090"), ("l40", "L40S"), ("mi300", "MI300X"), ("a100 64", "A100")] {
            assert!(error(name).contains(&format!("nearest known name is \"{near}")), "{}", error(name));
        }
        let message = error(&"z".repeat(10_000));
        assert!(Card::all().iter().all(|card| message.contains(card.name)));
        assert!(message.len() < 1_000);
    }

    #[test]
    fn only_the_public_fields_are_serialized() {
        let json = serde_json::to_string(&"t4".parse::<Card>().unwrap()).unwrap();
        assert_eq!(json, r#"{"name":"T4","usable_bytes":15633219584}"#);
    }
}
