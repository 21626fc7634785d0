//! How a program ended.

use std::process::Child;

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{}\n{}", self.out, self.err);
        self
    }

    /// Exit status 1, with each of `words` in the error.
    #[track_caller]
    pub fn fails(self, words: &[&str]) -> Self {
        assert!(
            self.code == 1 && words.iter().all(|word| self.err.contains(word)),
            "wanted {words:?}, got {}:\n{}\n{}",
            self.code,
            self.out,
            self.err
        );
        self
    }
}
