//! Which cards CUDA shows to a process, and in which order.

use std::cmp::Reverse;

#[derive(Debug)]
pub(super) struct Card {
    pub name: String,
    pub uuid: String,
    /// Stands in for CUDA's measure of speed.
    pub cores: u32,
    /// What MIG has split it into.
    pub instances: Vec<Card>,
}

/// What CUDA numbers from 0, given the cards in bus order and the value of `CUDA_VISIBLE_DEVICES`.
pub(super) fn select<'a>(cards: &'a [Card], list: Option<&str>, by_bus: bool) -> Vec<&'a Card> {
    let mut chosen: Vec<&Card> = cards.iter().collect();
    if !by_bus {
        chosen.sort_by_key(|card| Reverse(card.cores));
    }
    if let Some(list) = list {
        chosen = list.split(',').map_while(|entry| find(&chosen, entry.trim())).collect();
    }
    // CUDA refuses the whole of a list that names a card twice.
    if (1..chosen.len()).any(|later| chosen[..later].iter().any(|card| card.uuid == chosen[later].uuid)) {
        return Vec::new();
    }
    // A process gets one MIG instance, and then no whole card.
    let instance = chosen.iter().find_map(|&card| card.instances.first().or(is_instance(card).then_some(card)));
    instance.map_or(chosen, |instance| vec![instance])
}

/// Among cards of one model, fastest first is the order of the bus.
pub(super) fn order_is_certain(cards: &[Card], list: Option<&str>, by_bus: bool) -> bool {
    let by_uuid = list.is_some_and(|list| list.split(',').all(|entry| index(entry.trim()).is_none()));
    by_bus || by_uuid || cards.iter().all(|card| card.name == cards[0].name)
}

fn is_instance(card: &Card) -> bool {
    card.uuid.starts_with("MIG-")
}

fn find<'a>(cards: &[&'a Card], entry: &str) -> Option<&'a Card> {
    if let Some(index) = index(entry) {
        return cards.get(index).copied();
    }
    // The older `MIG-GPU-UUID/GI/CI` names an instance by ids that are not read here, so it must be the only one.
    if let Some((card, _)) = entry.strip_prefix("MIG-").and_then(|rest| rest.split_once('/')) {
        return only(find(cards, card)?.instances.iter());
    }
    let prefix = Some(entry.to_ascii_lowercase()).filter(|prefix| prefix.len() > "GPU-".len())?;
    let all = cards.iter().flat_map(|&card| card.instances.iter().chain([card]));
    only(all.filter(|card| card.uuid.to_ascii_lowercase().starts_with(&prefix)))
}

/// CUDA reads the leading digits, and ignores what follows them.
fn index(entry: &str) -> Option<usize> {
    entry.strip_prefix('+').unwrap_or(entry).split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(uuid: &str, cores: u32) -> Card {
        Card { name: format!("{cores} cores"), uuid: uuid.to_owned(), cores, instances: Vec::new() }
    }

    fn seen(cards: &[Card], list: Option<&str>, by_bus: bool) -> String {
        select(cards, list, by_bus).iter().map(|card| &card.uuid[4..]).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_list_selects_reorders_and_ends_at_its_first_invalid_entry() {
        let cards = [card("GPU-aa1", 8), card("GPU-aa2", 8), card("GPU-b", 8)];
        assert_eq!(seen(&cards, None, false), "aa1 aa2 b");
        for (list, expected) in [
            ("", ""),
            ("-1", ""),
            ("none", ""),
            ("2, 0", "b aa1"),
            ("0,2,-1,1", "aa1 b"),
            ("1,3,0", "aa2"),
            ("1x,", "aa2"),
            ("0,1,0", ""),
            ("GPU-B,GPU-aa2", "b aa2"),
            ("GPU-b,GPU-aa,0", "b"),
            ("GPU-", ""),
        ] {
            assert_eq!(seen(&cards, Some(list), false), expected, "{list}");
        }
    }

    #[test]
    fn unlike_cards_come_fastest_first_unless_the_order_is_pinned() {
        let cards = [card("GPU-slow", 2), card("GPU-fast", 8)];
        assert_eq!(seen(&cards, None, false), "fast slow");
        assert_eq!(seen(&cards, Some("1"), false), "slow");
        assert_eq!(seen(&cards, None, true), "slow fast");
        assert!(!order_is_certain(&cards, None, false) && !order_is_certain(&cards, Some("1"), false));
        assert!(order_is_certain(&cards, None, true) && order_is_certain(&cards, Some("GPU-slow"), false));
        assert!(order_is_certain(&cards[..1], None, false));
    }

    #[test]
    fn a_process_sees_one_mig_instance() {
        let split = |uuid, instances: &[&str]| Card {
            instances: instances.iter().map(|uuid| card(uuid, 0)).collect(),
            ..card(uuid, 8)
        };
        let cards = [card("GPU-a", 8), split("GPU-b", &["MIG-b1", "MIG-b2"]), split("GPU-c", &["MIG-c1"])];
        assert_eq!(seen(&cards, None, false), "b1");
        for (list, expected) in
            [("0", "a"), ("2", "c1"), ("MIG-b2,MIG-b1", "b2"), ("MIG-GPU-c/1/0", "c1"), ("MIG-GPU-b/1/0", "")]
        {
            assert_eq!(seen(&cards, Some(list), false), expected, "{list}");
        }
    }
}
