//! `${VAR}` substitution, on the raw text and by k0sctl's rules.

/// Text with its variables filled in.
#[derive(Debug, Default)]
pub struct Substituted {
    pub text: String,
    /// For each line of `text`, the line of the input that it came from.
    pub lines: Vec<usize>,
    pub notes: Vec<Note>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Note {
    pub line: usize,
    pub column: usize,
    pub kind: NoteKind,
}

#[derive(Debug, PartialEq, Eq)]
pub enum NoteKind {
    Unset(String),
    Unclosed,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn substitute(input: &str, variable: Lookup) -> Substituted {
    let mut out = Substituted::default();
    for (index, line) in input.split_inclusive('\n').enumerate() {
        let start = out.text.len();
        let in_comment = line.trim_start().starts_with('#');
        let (mut rest, mut column) = (line, 1);
        while let Some((before, after)) = rest.split_once('$') {
            out.text.push_str(before);
            column += before.chars().count();
            let (value, note, remaining) = expand(after, variable);
            out.text.push_str(&value);
            out.notes
                .extend(note.filter(|_| !in_comment).map(|kind| Note {
                    line: index + 1,
                    column,
                    kind,
                }));
            column += 1 + after[..after.len() - remaining.len()].chars().count();
            rest = remaining;
        }
        out.text.push_str(rest);
        let produced = out.text[start..].split_inclusive('\n').count();
        out.lines.extend(std::iter::repeat_n(index + 1, produced));
    }
    out
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|c: char| c != '_' && !c.is_alphanumeric())
            .unwrap_or(text.len()),
    )
}

/// Expands what follows one `$`, and returns the text after it.
fn expand<'a>(text: &'a str, variable: Lookup) -> (String, Option<NoteKind>, &'a str) {
    let plain = |name: &str, rest: &'a str| match variable(name) {
        Some(value) => (value, None, rest),
        None => (String::new(), Some(NoteKind::Unset(name.to_owned())), rest),
    };
    if let Some(rest) = text.strip_prefix('$') {
        return ("$".to_owned(), None, rest);
    }
    let Some(braced) = text.strip_prefix('{') else {
        return match split_name(text) {
            ("" | "_", _) => ("$".to_owned(), None, text),
            (name, rest) => plain(name, rest),
        };
    };
    let Some((inside, rest)) = braced.split_once('}') else {
        // Nothing later on this line can close a brace either.
        return (format!("${text}"), Some(NoteKind::Unclosed), "");
    };
    let (name, operation) = split_name(inside);
    if name.is_empty() {
        return (format!("${{{inside}}}"), None, rest);
    }
    let (or_empty, operation) = operation
        .strip_prefix(':')
        .map_or((false, operation), |rest| (true, rest));
    let other = || match operation[1..].strip_prefix('$').map(split_name) {
        Some((name, "")) if !name.is_empty() => plain(name, rest),
        _ => (operation[1..].to_owned(), None, rest),
    };
    match (operation.chars().next(), variable(name)) {
        (Some('-' | '='), Some(value)) if !(or_empty && value.is_empty()) => (value, None, rest),
        // Unlike a shell, k0sctl counts an empty variable as set for `:+`.
        (Some('-' | '='), _) | (Some('+'), Some(_)) => other(),
        (Some('+'), None) => (String::new(), None, rest),
        _ => plain(name, rest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(text: &str) -> Substituted {
        let known = [("V", "v"), ("E", ""), ("TWO", "a\nb")];
        substitute(text, &|name| {
            known
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn every_form() {
        let forms = "$V ${V} ${U-d} ${E-d}. ${E:-d} ${U=d} ${E:=d} ${V+x} ${U+x}. ${V:+x} ${U:-$V} $$V $(id) .*$/ $_";
        let done = run(forms);
        assert_eq!(done.text, "v v d . d d d x . x v $V $(id) .*$/ $_");
        assert_eq!(done.notes, []);
    }

    #[test]
    fn notes_and_lines_point_into_the_input() {
        let done = run("$TWO\né $1\n# $U\n${V");
        assert_eq!(done.lines, [1, 1, 2, 3, 4]);
        let unset = Note {
            line: 2,
            column: 3,
            kind: NoteKind::Unset("1".into()),
        };
        assert_eq!(
            done.notes,
            [
                unset,
                Note {
                    line: 4,
                    column: 1,
                    kind: NoteKind::Unclosed
                }
            ]
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(2000))]
        #[test]
        fn doubling_every_dollar_protects_any_text(text in "[$${}:=+_VUé \n-]{0,24}") {
            run(&text);
            assert_eq!(run(&text.replace('$', "$$")).text, text);
        }
    }
}
