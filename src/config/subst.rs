//! `${VAR}` substitution, on the raw text and by k0sctl's rules.

/// These have no value until the shell that runs a check, or copies a backup, gives them one.
const SET_ON_HOSTS: [&str; 2] = ["MUSTER_NODE", "MUSTER_BACKUP"];

/// Text with its variables filled in.
#[derive(Debug, Default)]
pub struct Substituted {
    pub text: String,
    /// For each line of `text`, the line of the input that it came from.
    pub lines: Vec<usize>,
    pub notes: Vec<Note>,
    /// The text with a marker for each variable that is not set. That holds that variable's
    /// position among them.
    pub marked: String,
    /// What the variables were replaced by.
    pub values: Vec<String>,
}

/// Stands on both sides of a marker's number. It is from Unicode's area for private use.
const MARKER: char = '\u{e000}';

pub fn markers_in(text: &str) -> impl Iterator<Item = usize> {
    let inside = text.split(MARKER).skip(1).step_by(2);
    inside.filter_map(|number| number.parse().ok())
}

/// A `$` that may not do what its author meant, and where it is in the input.
#[derive(Debug, PartialEq, Eq)]
pub struct Note {
    pub line: usize,
    pub column: usize,
    pub kind: NoteKind,
}

/// What is suspect about a `$`.
#[derive(Debug, PartialEq, Eq)]
pub enum NoteKind {
    /// The variable is not set and has no default, so it became empty.
    Unset(String),
    /// `${NAME?message}` found no value.
    Required { name: String, message: String },
    /// No `}` closes the `${` on its line.
    Unclosed,
    /// A default holds a variable and more, which k0sctl leaves as text.
    Nested,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn substitute(input: &str, variable: Lookup) -> Substituted {
    let mut out = Substituted::default();
    let mut unset = 0;
    for (index, line) in input.split_inclusive('\n').enumerate() {
        let start = out.text.len();
        let in_comment = line.trim_start().starts_with('#');
        let mut rest = line;
        let mut column = 1;
        while let Some((before, after)) = rest.split_once('$') {
            out.text.push_str(before);
            out.marked.push_str(before);
            column += before.chars().count();
            let (expansion, remaining) = expand(after, variable);
            out.text.push_str(&expansion.text);
            out.marked.push_str(&expansion.text);
            if expansion.is_value {
                out.values.push(expansion.text);
            }
            // Only the parser can tell a comment from a line of a text, so it judges an unset variable.
            let note = expansion
                .note
                .filter(|kind| !in_comment || matches!(kind, NoteKind::Unset(_)));
            if let Some(kind) = note {
                if matches!(kind, NoteKind::Unset(_)) {
                    out.marked += &format!("{MARKER}{unset}{MARKER}");
                    unset += 1;
                }
                out.notes.push(Note {
                    line: index + 1,
                    column,
                    kind,
                });
            }
            let consumed = &after[..after.len() - remaining.len()];
            column += 1 + consumed.chars().count();
            rest = remaining;
        }
        out.text.push_str(rest);
        out.marked.push_str(rest);
        let produced = out.text[start..].split_inclusive('\n').count();
        out.lines.extend(std::iter::repeat_n(index + 1, produced));
    }
    out
}

/// What one `$` expression is replaced by.
#[derive(Default)]
struct Expansion {
    text: String,
    note: Option<NoteKind>,
    /// Whether `text` came from the environment.
    is_value: bool,
}

impl Expansion {
    fn literal(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    fn value(value: String) -> Self {
        Self {
            is_value: true,
            ..Self::literal(value)
        }
    }

    fn noted(note: NoteKind) -> Self {
        Self {
            note: Some(note),
            ..Self::default()
        }
    }

    fn required(name: &str, message: &str) -> Self {
        if SET_ON_HOSTS.contains(&name) {
            return Self::literal(format!("${{{name}}}"));
        }
        Self::noted(NoteKind::Required {
            name: name.to_owned(),
            message: message.to_owned(),
        })
    }

    fn of_variable(name: &str, variable: Lookup) -> Self {
        match variable(name) {
            Some(value) => Self::value(value),
            None if SET_ON_HOSTS.contains(&name) => Self::literal(format!("${{{name}}}")),
            None => Self::noted(NoteKind::Unset(name.to_owned())),
        }
    }
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| c != '_' && !c.is_alphanumeric());
    text.split_at(end.unwrap_or(text.len()))
}

/// Expands what follows one `$`, and returns the text after it.
fn expand<'a>(text: &'a str, variable: Lookup) -> (Expansion, &'a str) {
    if let Some(rest) = text.strip_prefix('$') {
        return (Expansion::literal("$"), rest);
    }
    let Some(braced) = text.strip_prefix('{') else {
        return match split_name(text) {
            ("" | "_", _) => (Expansion::literal("$"), text),
            (name, rest) => (Expansion::of_variable(name, variable), rest),
        };
    };
    let Some((inside, rest)) = braced.split_once('}') else {
        // Nothing later on this line can close a brace either.
        let unclosed = Expansion {
            text: format!("${text}"),
            ..Expansion::noted(NoteKind::Unclosed)
        };
        return (unclosed, "");
    };
    (expand_braces(inside, variable), rest)
}

/// Expands what stands between `${` and `}`.
fn expand_braces(inside: &str, variable: Lookup) -> Expansion {
    let (name, operation) = split_name(inside);
    if name.is_empty() {
        return Expansion::literal(format!("${{{inside}}}"));
    }
    // Its `}` closes the inner expression, so the rest would stay even if the default is not used.
    if operation.contains("${") {
        return Expansion::noted(NoteKind::Nested);
    }
    let empty_is_unset = operation.starts_with(':');
    let operation = operation.strip_prefix(':').unwrap_or(operation);
    if let Some(default) = operation.strip_prefix(['-', '=']) {
        return match variable(name) {
            Some(value) if !(empty_is_unset && value.is_empty()) => Expansion::value(value),
            _ => expand_operand(default, variable),
        };
    }
    if let Some(message) = operation.strip_prefix('?') {
        return match variable(name) {
            Some(value) if !(empty_is_unset && value.is_empty()) => Expansion::value(value),
            _ => Expansion::required(name, message),
        };
    }
    if let Some(alternative) = operation.strip_prefix('+') {
        // Unlike a shell, k0sctl counts an empty variable as set for `:+`.
        return match variable(name) {
            Some(_) => expand_operand(alternative, variable),
            None => Expansion::literal(""),
        };
    }
    Expansion::of_variable(name, variable)
}

/// The `word` of `${NAME:-word}` is one `$OTHER`, or else literal.
fn expand_operand(word: &str, variable: Lookup) -> Expansion {
    match word.strip_prefix('$').map(split_name) {
        Some((name, "")) if !name.is_empty() => Expansion::of_variable(name, variable),

        Some((name, _)) if name.starts_with(char::is_uppercase) => {
            Expansion::noted(NoteKind::Nested)
        }
        _ => Expansion::literal(word),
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
    fn a_default_that_holds_a_variable_and_more_is_noted() {
        for text in [
            "${U:-${V}/cache}",
            "${V:-${U}}",
            "${U:-$V/cache}",
            "${V+${V}!}",
        ] {
            assert_eq!(run(text).notes[0].kind, NoteKind::Nested, "{text}");
        }
        assert_eq!(run("${U:-pa$word} ${U:-$1$x}").text, "pa$word $1$x");
    }

    #[test]
    fn a_required_variable_has_to_be_set_and_with_a_colon_not_empty() {
        assert_eq!(run("${V?no} ${V:?no} ${E?no}.").text, "v v .");
        for (text, is_missing) in [
            ("${V:?no}", false),
            ("${E?no}", false),
            ("# ${U?no}", false),
            ("${E:?no}", true),
            ("${U?no}", true),
            ("${U:?}", true),
        ] {
            let notes = run(text).notes;
            let is_required = |note: &Note| matches!(note.kind, NoteKind::Required { .. });
            assert_eq!(notes.iter().any(is_required), is_missing, "{text}");
        }
    }

    #[test]
    fn notes_and_lines_point_into_the_input() {
        let done = run("$TWO\né $1\n# ${U\n${V");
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
        #![proptest_config(crate::inside::testing::seeded(2000))]
        #[test]
        fn doubling_every_dollar_protects_any_text(text in "[$${}:=+_VUé \n-]{0,24}") {
            run(&text);
            assert_eq!(run(&text.replace('$', "$$")).text, text);
        }
    }
}
