//! TFLite (LiteRT) files. Integer operators give the bits of LiteRT's reference kernels.

mod file;
mod kernels;
mod options;
mod records;
mod rules;
mod sparse;
mod tensors;

use tosalize_dialects::{Result, Setting, abridged, problem};

use self::file::{File, SignatureDef};
use super::front_end::{FrontEnd, Mark, ModelFile, Reader};
use super::model::SourceModel;
use crate::io::flatbuffer_tables::Buffer;

pub const FRONT_END: FrontEnd = FrontEnd {
    name: "TFLite",
    readers: &[Reader {
        mark: Mark::Flatbuffer { extension: "tflite", identifier: file::IDENTIFIER },
        read,
    }],
    rules: rules::RULES,
    takes_weights: false,
    has_signatures: true,
    tensor_name: |name| name,
};

fn read(model: &ModelFile) -> Result<SourceModel> {
    if model.bytes.get(4..8) != Some(file::IDENTIFIER) {
        let problem = problem!(Invalid, "the file is damaged, or no TFLite model: it lacks TFL3");
        return Err(problem.remedy("download or convert it again"));
    }
    let buffer = Buffer::new(model.bytes.clone());
    let file = File::read(&buffer)?;
    records::of(&file, chosen_signature(&file, model.signature)?)
}

/// Without a name, it is that of the first subgraph, which may have none.
fn chosen_signature<'f>(file: &'f File, name: Option<&str>) -> Result<Option<&'f SignatureDef>> {
    let Some(name) = name else {
        return Ok(file.signatures.iter().find(|signature| signature.subgraph == 0));
    };
    let found = file.signatures.iter().find(|signature| signature.name == name);
    found.map(Some).ok_or_else(|| {
        let names = file.signatures.iter().map(|signature| format!("{:?}", signature.name));
        let remedy = match abridged(names) {
            none if none.is_empty() => "leave it out: the model has no signatures".into(),
            some => format!("the model's signatures are {some}"),
        };
        let problem = problem!(Argument, "the model has no signature {name:?}");
        problem.in_setting(Setting::Signature).remedy(remedy)
    })
}
