//! Holds the table of k0s.yaml's keys to k0s, to the source and to the manual.

use std::collections::BTreeMap;

use crate::k0s::effects::{self, Effect, TABLE};
use crate::k0s::schema;

/// The keys that the source names as JSON pointers, in the modules that read k0s.yaml.
fn keys_in_source() -> Vec<String> {
    let mut keys = Vec::new();
    for module in ["k0s", "render", "plan"] {
        for (_, code) in super::layout::sources(module) {
            let pointers = code
                .split("\"/spec/")
                .skip(1)
                .filter_map(|rest| rest.split('"').next());
            keys.extend(pointers.map(|pointer| format!("spec.{}", pointer.replace('/', "."))));
        }
    }
    keys
}

#[test]
fn every_known_key_has_a_row_and_every_row_a_key() {
    let (known, mut all) = (schema::all_settings(), keys_in_source());
    assert!(known.len() > 150 && all.len() > 5);
    all.retain(|named| {
        !known
            .iter()
            .any(|key| key.starts_with(&format!("{named}.")))
    });
    all.extend(known.clone());
    all.retain(|key| effects::of(key).is_none());
    assert_eq!(all, [""; 0]);
    for (row, _) in TABLE {
        assert!(
            known
                .iter()
                .any(|key| key.starts_with(&format!("spec.{row}"))),
            "{row}"
        );
    }
}

#[test]
fn the_manual_prints_the_table() {
    let words = |effect: &Effect| match effect {
        Effect::Controllers => "Restarts controllers",
        Effect::Workers => "Reaches workers",
        Effect::Repoints => "Repoints workers",
        Effect::Fixed(_) | Effect::FixedOnHost => "Cannot change",
        Effect::FixedWhileSet => "Cannot change while it is set",
    };
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for (key, effect) in TABLE {
        keys.entry(words(effect)).or_default().push(*key);
    }
    let mut table = "| An edit | Keys below `spec` |\n|---|---|\n".to_owned();
    for (effect, keys) in keys {
        table += &format!("| {effect} | `{}` |\n", keys.join("`, `"));
    }
    let page = include_str!("../../docs/k0s-yaml.md");
    assert!(
        page.ends_with(&table),
        "docs/k0s-yaml.md has to end with:\n{table}"
    );
}
