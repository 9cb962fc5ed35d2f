//! What went wrong, where in the source model, and what to do about it.

use std::fmt;
use std::sync::Arc;

use crate::{Remedy, Setting};

/// The result of a step that stops at its first problem.
pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// The broad cause of a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The file is damaged, or the graph breaks a rule of its own format.
    Invalid,
    /// The model is valid, but has no TOSA form, or none for the chosen target.
    Unsupported,
    /// A size or a value that TOSA needs when compiling is known only at run time.
    NotStatic,
    /// The model is past a documented limit.
    Limit,
    /// An option or an input tensor does not suit the model.
    Argument,
    /// A run reached a state for which there is no right result.
    Undefined,
    /// A check found a result that differs from the expected one.
    Mismatch,
}

impl ErrorKind {
    /// As JSON has it.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            ErrorKind::Io => "file",
            ErrorKind::Invalid => "invalid",
            ErrorKind::Unsupported => "unsupported",
            ErrorKind::NotStatic => "not-static",
            ErrorKind::Limit => "limit",
            ErrorKind::Argument => "argument",
            ErrorKind::Undefined => "undefined",
            ErrorKind::Mismatch => "mismatch",
        }
    }
}

/// The source node that an operator came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin(Option<Arc<(String, String)>>);

impl Origin {
    /// `operator` may be empty where the source does not tell it.
    pub fn new(name: impl Into<String>, operator: impl Into<String>) -> Self {
        Origin(Some(Arc::new((name.into(), operator.into()))))
    }

    pub fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|node| node.0.as_str())
    }

    pub fn operator(&self) -> Option<&str> {
        self.0.as_ref().map(|node| node.1.as_str()).filter(|operator| !operator.is_empty())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.name(), self.operator()) {
            (Some(name), Some(operator)) => write!(f, "{name:?} ({})", operator.escape_debug()),
            (Some(name), None) => write!(f, "{name:?}"),
            (None, _) => Ok(()),
        }
    }
}

/// What a user should know about the lowering of a node, though it is no problem.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Note {
    pub origin: Origin,
    /// Notes with the same message are shown as one, in front of the names of their nodes.
    pub message: String,
}

/// One problem.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub kind: ErrorKind,
    pub origin: Origin,
    /// The setting whose value is at fault, if one is.
    pub setting: Option<Setting>,
    pub message: String,
    pub remedy: Option<Remedy>,
}

impl Diagnostic {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Diagnostic {
            kind,
            origin: Origin::default(),
            setting: None,
            message: message.into(),
            remedy: None,
        }
    }

    /// A fault of tosalize's own, which was caught before it could give a wrong result.
    pub fn internal(message: impl fmt::Display) -> Self {
        Diagnostic::new(ErrorKind::Unsupported, format!("internal error: {message}"))
            .remedy("this is a fault in tosalize: please report it, with the model")
    }

    /// Names the node, unless a nested one is named already.
    #[must_use]
    pub fn at(mut self, origin: &Origin) -> Self {
        if self.origin.0.is_none() {
            self.origin = origin.clone();
        }
        self
    }

    /// Puts what the message is about in front of it.
    #[must_use]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    #[must_use]
    pub fn in_setting(self, setting: Setting) -> Self {
        Diagnostic { setting: Some(setting), ..self }
    }

    #[must_use]
    pub fn remedy(mut self, remedy: impl Into<Remedy>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.origin.0.is_some() {
            write!(f, "node {}: ", self.origin)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}

impl From<std::io::Error> for Diagnostic {
    fn from(error: std::io::Error) -> Self {
        Diagnostic::new(ErrorKind::Io, error.to_string())
    }
}

/// A [`Diagnostic`] of the given [`ErrorKind`], with a formatted message.
#[macro_export]
macro_rules! problem {
    ($kind:ident, $($message:tt)+) => {
        $crate::Diagnostic::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns a [`problem!`].
#[macro_export]
macro_rules! bail {
    ($($problem:tt)+) => {
        return Err($crate::problem!($($problem)+))
    };
}

/// Returns an [`ErrorKind::Invalid`] problem unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!(Invalid, $($message)+),
        }
    };
}
