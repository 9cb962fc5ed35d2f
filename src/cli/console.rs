//! Standard output and standard error, without the panics of `println!`.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::api::quantize::Progress;

/// Results are written to it. Everything else goes through its methods, to standard error.
pub struct Console {
    is_quiet: bool,
    is_closed: bool,
}

impl Console {
    pub fn new(is_quiet: bool) -> Console {
        Console { is_quiet, is_closed: false }
    }

    /// Whether the reader of standard output has gone.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn error(&self, message: impl Display) {
        say(AnsiColor::Red, "error:", message);
    }

    pub fn note(&self, message: impl Display) {
        if !self.is_quiet {
            say(AnsiColor::Yellow, "note:", message);
        }
    }

    /// The closing line.
    pub fn done(&self, verb: &str, message: impl Display) {
        if !self.is_quiet {
            say(AnsiColor::Green, verb, message);
        }
    }

    /// Shows a spinner and the elapsed time while `work` runs, if standard error is a terminal.
    pub fn working<T>(&self, activity: &'static str, work: impl FnOnce() -> T) -> T {
        self.reporting(activity, |_| work())
    }

    /// As [`Console::working`], for work that tells what it is doing.
    pub fn reporting<T>(&self, activity: &'static str, work: impl FnOnce(Progress) -> T) -> T {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        if !self.is_quiet && !spinner.is_hidden() {
            let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
            spinner.set_style(style.expect("the template is valid"));
            spinner.set_message(activity);
            spinner.enable_steady_tick(Duration::from_millis(120));
        }
        let shown = (!self.is_quiet).then(|| spinner.downgrade());
        work(Progress(Arc::new(move |message| {
            shown
                .iter()
                .filter_map(|spinner| spinner.upgrade())
                .for_each(|spinner| spinner.set_message(message.clone()));
        })))
    }

    fn watch<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.is_closed |= error.kind() == ErrorKind::BrokenPipe)
    }
}

/// If writing fails, there is nobody left to tell.
fn say(colour: AnsiColor, label: &str, message: impl Display) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    _ = writeln!(anstream::stderr().lock(), "{style}{label}{style:#} {message}");
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watch(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watch(io::stdout().flush())
    }
}

/// As in "1 output" and "2 outputs".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
