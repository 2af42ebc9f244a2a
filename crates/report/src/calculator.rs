//! What `batchfit serve` shares with the reports, so that both draw an estimate with the same code.

use batchfit_estimate::{CardFit, Estimate, Tuning};
use maud::{Markup, html};

pub use crate::document::STYLE;
use crate::estimate::View;
use crate::{command, parts};

/// An estimate whose suggestions and cards are buttons. Each holds the fields that it sets in `data-set`, as a query.
pub fn result(estimate: &Estimate, tuning: Option<&Tuning>, cards: &[CardFit], command: &[String]) -> Markup {
    let view = View { estimate, tuning, cards, interactive: true };
    html! {
        (view.answer())
        section .command {
            h2 { "The command" }
            button type="button" data-copy { "Copy" }
            (command::block(command))
        }
        (view.cards())
        (parts::facts(&view.facts()))
    }
}
