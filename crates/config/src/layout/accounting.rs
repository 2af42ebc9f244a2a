//! Accounts for every key of a config by its tool's tables. One that no table has may take memory, and is refused.

use super::keys::{Keys, is_in_use};
use super::uncounted::{self, Uncounted};
use crate::document::excerpt;
use crate::node::{Node, Value};
use crate::{AccountedKey, ConfigError, Effect, Key};

const MOST_NAMED: usize = 12;
const MOST_TYPOS: usize = 2;

/// Each text lists names, between spaces. A `*` stands for any characters, and a name covers all that is inside its value.
pub(super) struct Table {
    /// Those that the size allows for.
    pub counted: &'static str,
    /// Those that only save memory, and are left out.
    pub saves: &'static str,
    pub no_memory: &'static str,
    /// Those that take memory which is not counted, unless they are off.
    pub refused: &'static [Uncounted],
}

/// What decides whether a key takes memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Circumstances {
    pub has_adapters: bool,
    /// Whether evaluation will run at a size that is being worked out.
    pub sizes_evaluation: bool,
}

/// Notes the effect of each key at and below `start`.
pub(super) fn account(
    tables: &[&Table],
    keys: &Keys<'_>,
    start: &Key,
    circumstances: Circumstances,
) -> Result<(), ConfigError> {
    for table in tables {
        uncounted::check(table.refused, keys, circumstances.has_adapters, circumstances.sizes_evaluation)?;
    }
    let mut walk = Walk { patterns: patterns(tables), keys, unknown: Vec::new() };
    if let Some(node) = keys.document.get(start) {
        walk.table(start, node);
    }
    walk.refusal().map_or(Ok(()), Err)
}

fn patterns(tables: &[&Table]) -> Vec<(&'static str, Effect)> {
    let listed = |names: fn(&Table) -> &'static str, effect| {
        tables.iter().flat_map(move |table| names(table).split_whitespace()).map(move |name| (name, effect))
    };
    let refused = tables.iter().flat_map(|table| table.refused).flat_map(|uncounted| uncounted.2);
    listed(|table| table.counted, Effect::Counted)
        .chain(listed(|table| table.saves, Effect::Saves))
        .chain(listed(|table| table.no_memory, Effect::NoMemory))
        .chain(refused.map(|name| (*name, Effect::NoMemory)))
        .collect()
}

struct Walk<'a> {
    patterns: Vec<(&'static str, Effect)>,
    keys: &'a Keys<'a>,
    unknown: Vec<Key>,
}

impl Walk<'_> {
    fn table(&mut self, key: &Key, table: &Node) {
        for (name, node) in table.effective_entries() {
            self.entry(key.child(name), node);
        }
    }

    fn entry(&mut self, key: Key, node: &Node) {
        // A key's name in each of the tables that it is in.
        let inside = self.keys.tables.iter().filter_map(|table| key.0.strip_prefix(table.0.as_slice()));
        let names: Vec<_> = inside.filter(|rest| !rest.is_empty()).map(|rest| rest.join(".")).collect();
        let known = self.patterns.iter().find(|(pattern, _)| names.iter().any(|name| matches(pattern, name)));
        let has_known_parts = self.patterns.iter().any(|(pattern, _)| names.iter().any(|name| is_part(pattern, name)));
        let is_section = self.keys.tables.iter().any(|table| table.0.starts_with(&key.0));
        let is_table = matches!(node.value, Value::Table { .. });
        let effect = match known.map(|&(_, effect)| effect) {
            _ if matches!(node.value, Value::Null) => return,
            None | Some(Effect::NoMemory) if self.keys.is_declared_harmless(&key) => Effect::DeclaredHarmless,
            _ if is_table && has_known_parts => return self.table(&key, node),
            Some(Effect::Saves) if !is_in_use(node) => Effect::NoMemory,
            Some(effect) => effect,
            None if is_table && is_section => return self.table(&key, node),
            // It stands for a table, and whatever reads that refuses it.
            None if has_known_parts => Effect::NoMemory,
            // It is there for aliases to refer to, and is accounted for where they stand.
            None if !node.is_alias && self.keys.document.tree.aliased.contains(&node.anchor) => Effect::NoMemory,
            None => return self.unknown.push(key),
        };
        let key = self.keys.whole_path(&key).to_string();
        self.keys.context.accounted.borrow_mut().push(AccountedKey { key, effect });
    }

    fn refusal(&self) -> Option<ConfigError> {
        let (first, rest) = self.unknown.split_first()?;
        let shown = |key: &Key| excerpt(&self.keys.whole_path(key).to_string());
        let named = || rest.iter().take(MOST_NAMED).map(shown);
        let others = match rest.len() {
            0 => String::new(),
            count => {
                let more = if count > MOST_NAMED { ", and more" } else { "" };
                format!(", like `{}`{more},", named().collect::<Vec<_>>().join("`, `"))
            }
        };
        let meant = self.nearest(first.name()).map(|name| format!(" (did you mean `{name}`?)")).unwrap_or_default();
        let all = [shown(first)].into_iter().chain(named()).collect::<Vec<_>>().join(",");
        let problem = format!(
            "is not a key that batchfit knows{meant}{others} and may take memory. If it takes none, give --harmless {all}; \
             or else {}",
            self.keys.how_to_probe()
        );
        Some(self.keys.error(first, problem))
    }

    fn nearest(&self, name: &str) -> Option<&'static str> {
        let name = excerpt(name).to_ascii_lowercase();
        let names = self.patterns.iter().filter_map(|(pattern, _)| pattern.rsplit('.').next());
        let distances =
            names.filter(|known| !known.contains('*')).map(|known| (strsim::osa_distance(&name, known), known));
        distances
            .min()
            .filter(|&(typos, known)| typos <= MOST_TYPOS && typos * 4 <= known.len())
            .map(|(_, known)| known)
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == name,
    }
}

/// Whether `pattern` names something inside the table `name`.
fn is_part(pattern: &str, name: &str) -> bool {
    pattern.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'))
}
