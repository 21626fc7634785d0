//! The named parts of what a script printed. The first line is the boundary, which is random, so
//! no file that is printed can pass for a part of its own.

/// A script's output, cut at its boundaries.
pub struct Sections<'a>(Vec<(&'a str, &'a [u8])>);

impl<'a> Sections<'a> {
    pub fn parse(output: &'a [u8]) -> Self {
        let mut lines = output.split_inclusive(|&byte| byte == b'\n');
        let first = lines.next().unwrap_or_default();
        let boundary = first.trim_ascii_end();
        let mut sections: Vec<(&str, &[u8])> = Vec::new();
        if boundary.is_empty() {
            return Self(sections);
        }
        let mut body_start = first.len();
        let mut line_start = first.len();
        for line in lines {
            if let Some([b' ', name @ ..]) = line.strip_prefix(boundary) {
                if let Some((_, body)) = sections.last_mut() {
                    // The newline before a boundary belongs to the boundary.
                    *body = &output[body_start..(line_start - 1).max(body_start)];
                }
                body_start = line_start + line.len();
                let name = std::str::from_utf8(name).unwrap_or_default();
                sections.push((name.trim_end_matches('\n'), &output[body_start..]));
            }
            line_start += line.len();
        }
        Self(sections)
    }

    pub fn bytes(&self, name: &str) -> Option<&'a [u8]> {
        self.0
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, body)| *body)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.bytes(name)
            .map(|body| String::from_utf8_lossy(body).into_owned())
    }

    /// A section's text without the space around it; empty if there is none.
    pub fn trimmed(&self, name: &str) -> String {
        self.text(name).unwrap_or_default().trim().to_owned()
    }

    /// Reads each line of a section, and passes over those for which `read` gives `None`.
    pub fn rows<T, C: FromIterator<T>>(&self, name: &str, read: impl Fn(&str) -> Option<T>) -> C {
        self.trimmed(name).lines().filter_map(read).collect()
    }

    /// The text of every section named `<kind> <something>`, with that something.
    pub fn each(&self, kind: &str) -> Vec<(String, String)> {
        let prefix = format!("{kind} ");
        let named = self
            .0
            .iter()
            .filter_map(|(key, body)| Some((key.strip_prefix(&prefix)?, body)));
        named
            .map(|(name, body)| (name.to_owned(), String::from_utf8_lossy(body).into_owned()))
            .collect()
    }
}
