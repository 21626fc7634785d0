//! Where a key belongs that stands at the wrong level of the file.

use std::sync::LazyLock;

use serde_json::Value;

static SCHEMA: LazyLock<Value> = LazyLock::new(super::file::whole_schema);

/// A key of the same name that is more levels away than this is likely to be another thing.
const MAX_DISTANCE: usize = 4;

struct Search<'a> {
    key: &'a str,
    homes: Vec<Vec<&'a str>>,
}

impl<'a> Search<'a> {
    fn visit(&mut self, schema: &'a Value, path: &[&'a str]) {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.visit(SCHEMA.pointer(&reference[1..]).unwrap_or_default(), path);
        }
        for choice in schema["anyOf"]
            .as_array()
            .into_iter()
            .flatten()
            .chain(schema.get("items"))
        {
            self.visit(choice, path);
        }
        for (key, below) in schema["properties"].as_object().into_iter().flatten() {
            if key == self.key {
                self.homes.push(path.to_vec());
            }
            // A bastion may have a bastion, without end.
            if key != "bastion" {
                self.visit(below, &[path, &[key]].concat());
            }
        }
    }
}

/// The levels between two maps of the file.
fn distance(from: &[&str], to: &[&str]) -> usize {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    from.len() + to.len() - 2 * shared
}

fn in_words(home: &[&str]) -> String {
    match home {
        [] => "at the top of the document".to_owned(),
        ["spec", "hosts"] => "in an entry of `spec.hosts`".to_owned(),
        ["spec", "hosts", rest @ ..] => format!("under a host's `{}`", rest.join(".")),
        ["spec", "k0s", "config", rest @ ..] if !rest.is_empty() => {
            format!("under k0s.yaml's `{}`", rest.join("."))
        }
        _ => format!("under `{}`", home.join(".")),
    }
}

/// "; it belongs under `spec.k0s`" for the last key of `path`, with the nearest maps that have such a key.
pub fn hint(path: &[&str]) -> Option<String> {
    let keys = path
        .iter()
        .copied()
        .filter(|step| step.parse::<usize>().is_err());
    let keys = Vec::from_iter(keys);
    let (key, here) = keys.split_last()?;
    let mut search = Search {
        key,
        homes: Vec::new(),
    };
    search.visit(&SCHEMA, &[]);
    let least = search.homes.iter().map(|home| distance(here, home)).min()?;
    // If its home is here, it is only this version of k0s that lacks the key.
    if least == 0 || least > MAX_DISTANCE {
        return None;
    }
    let nearest = search
        .homes
        .iter()
        .filter(|home| distance(here, home) == least);
    // Backwards, so that `ssh` comes before `openSSH` and `files`.
    let places = Vec::from_iter(nearest.rev().take(3).map(|home| in_words(home)));
    Some(format!("; it belongs {}", places.join(" or ")))
}
