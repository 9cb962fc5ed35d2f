//! A way forward. The options that it names are kept apart from its words, since the command
//! line, Python and Rust each spell them in their own way.

/// Something that the caller can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Dims,
    Shapes,
    Bind,
    Outputs,
    InputNodes,
    KvCache,
    KvCacheVariables,
    PadOutputs,
    Weights,
    Signature,
    Dynamic,
    IoLayout,
    QuantizedIo,
    Quantize,
    Calibration,
    Feedback,
    MinSnr,
    Inputs,
    Expected,
    RelativeTolerance,
    AbsoluteTolerance,
}

/// An entry of a setting that is a map. The caller has to fill in its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Assignment {
    Dim(String),
    /// With the sizes that are known already.
    Shape(String, Vec<Option<i64>>),
    Bind(String),
    /// Any one tensor to run on.
    Input,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phrase {
    Words(String),
    Setting(Setting),
    Assignments(Vec<Assignment>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remedy(pub Vec<Phrase>);

impl Assignment {
    pub fn setting(&self) -> Setting {
        match self {
            Assignment::Dim(_) => Setting::Dims,
            Assignment::Shape(..) => Setting::Shapes,
            Assignment::Bind(_) => Setting::Bind,
            Assignment::Input => Setting::Inputs,
        }
    }
}

impl Remedy {
    /// For a problem that an open size causes.
    pub fn fix_sizes() -> Remedy {
        crate::remedy!["give the open sizes numbers with ", Setting::Dims]
    }

    /// For a node that has no TOSA form.
    pub fn cut_graph() -> Remedy {
        crate::remedy!["cut the graph before this node with ", Setting::Outputs]
    }

    pub fn names(&self, setting: Setting) -> bool {
        self.0.iter().any(|phrase| match phrase {
            Phrase::Words(_) => false,
            Phrase::Setting(named) => *named == setting,
            Phrase::Assignments(all) => all.iter().any(|each| each.setting() == setting),
        })
    }
}

impl From<String> for Remedy {
    fn from(words: String) -> Remedy {
        Remedy(vec![Phrase::Words(words)])
    }
}

impl From<&str> for Remedy {
    fn from(words: &str) -> Remedy {
        words.to_owned().into()
    }
}

impl From<Setting> for Remedy {
    fn from(setting: Setting) -> Remedy {
        Remedy(vec![Phrase::Setting(setting)])
    }
}

impl From<Vec<Assignment>> for Remedy {
    fn from(assignments: Vec<Assignment>) -> Remedy {
        Remedy(vec![Phrase::Assignments(assignments)])
    }
}

impl From<Assignment> for Remedy {
    fn from(assignment: Assignment) -> Remedy {
        vec![assignment].into()
    }
}

/// Joins words, settings, assignments and other remedies into one [`Remedy`].
#[macro_export]
macro_rules! remedy {
    ($($part:expr),+ $(,)?) => {
        $crate::Remedy([$($crate::Remedy::from($part).0),+].concat())
    };
}
