//! Measures a model that tosalize has quantized, on other inputs than those of its calibration.

use tosalize_dialects::{Diagnostic, Setting, Tensor as Dense, problem, remedy};
use tosalize_legalize::Outcome;

use super::{Agreement, CheckOptions, CheckReport, engine};
use crate::driver::quantize::{Quantized, quantized};
use crate::driver::samples::{Input, Samples};
use crate::{Calibration, Model, Options, Quantize, Tensor, Tensors};

/// A model with less has lost a tenth of its output's size to noise.
const USUAL_LEAST_DECIBELS: f64 = 20.0;

pub fn check(
    model: &Model,
    options: &Options,
    quantize: &Quantize,
    check: &CheckOptions,
) -> Outcome<CheckReport> {
    if check.inputs.is_empty() {
        let problem = problem!(Argument, "a quantized model can be checked only on real inputs");
        return Err(vec![
            problem
                .remedy(remedy!["give some that it was not calibrated on, with ", Setting::Inputs]),
        ]);
    }
    if check.rtol.or(check.atol).is_some() {
        let problem = problem!(
            Argument,
            "a quantized model is judged by its noise, and not element by element"
        );
        return Err(vec![problem.remedy(remedy!["set the limit with ", Setting::MinSnr])]);
    }
    let Quantized { imported, inputs, outputs, mut meter } = quantized(model, options, quantize)?;
    let has_state = imported.state_count() > 0 || options.kv_cache.is_some();
    let graph = imported.legalized(model, options)?;
    let others =
        graph.outputs().iter().filter(|port| outputs.iter().all(|(name, _)| *name != port.name));
    let unchecked =
        others.map(|port| format!("{port} is not checked, as it is no float of the model's"));
    let mut notes: Vec<_> = graph.notes().iter().cloned().chain(unchecked).collect();
    if outputs.is_empty() {
        let problem = problem!(Argument, "nothing was checked, as no output is a float");
        return Err(vec![
            problem.remedy(remedy!["choose the tensor before one with ", Setting::Outputs]),
        ]);
    }
    let read = |tensors: &Tensors, ports, setting| {
        let (tensors, mut all) = (tensors.clone(), vec![]);
        let samples = Samples::open(&Calibration::from_fn(move || [Ok(tensors.clone())]).0);
        let read = samples.and_then(|samples| {
            samples.read(ports, &mut |sample| {
                all.push(sample);
                Ok(())
            })
        });
        read.map(|_| all).map_err(|problem| vec![problem.in_setting(setting)])
    };
    let samples = read(&check.inputs, &inputs, Setting::Inputs)?;
    let expected = check
        .expected
        .as_ref()
        .map(|expected| read(expected, &outputs, Setting::Expected))
        .transpose()?;
    if let Some(expected) = expected.as_ref().filter(|expected| expected.len() != samples.len()) {
        let problem = problem!(
            Argument,
            "it has {} samples, and the inputs have {}",
            expected.len(),
            samples.len()
        );
        return Err(vec![problem.in_setting(Setting::Expected)]);
    }
    let (expected, compared_with) = match expected {
        Some(given) => (Some(given), None),
        None => {
            let opinions =
                (!has_state).then(|| opinions(model, options, [&inputs, &outputs], &samples));
            let (expected, engine) = opinions.flatten().unzip();
            let engine = engine.unwrap_or("the float model".into());
            let live = model.engines.iter().find(|live| live.is_live() && live.name() != engine);
            notes.extend(live.map(|live| {
                format!("{} did not give these outputs, so the export is not checked", live.name())
            }));
            (expected, Some(engine))
        }
    };
    meter.restart();
    meter.run_with(check.run.threads, check.run.reference).map_err(|problem| vec![problem])?;
    for (index, sample) in samples.iter().enumerate() {
        (options.progress.0)(format!("checking sample {} of {}", index + 1, samples.len()));
        meter
            .add(sample, expected.as_ref().map(|all| &all[index][..]))
            .map_err(|problem| vec![problem])?;
    }

    let (measured, least) =
        (meter.accuracy().outputs, check.min_snr.unwrap_or(USUAL_LEAST_DECIBELS));
    let too_noisy = measured
        .iter()
        .filter(|output| output.signal_to_noise.is_nan() || output.signal_to_noise < least);
    let problems: Vec<Diagnostic> = too_noisy.map(|output| {
        let (name, decibels) = (&output.name, output.signal_to_noise);
        problem!(Mismatch, "output {name:?} has a signal-to-noise ratio of {decibels:.1} dB, which is under {least}")
            .remedy(remedy!["calibrate on inputs like these, take 16-bit activations, or lower ", Setting::MinSnr])
    }).collect();
    let outputs = measured.into_iter().map(|each| Agreement {
        output: each.name,
        max_error: each.max_error,
        signal_to_noise: Some(each.signal_to_noise),
    });
    if problems.is_empty() {
        Ok(CheckReport { outputs: outputs.collect(), notes, compared_with })
    } else {
        Err(problems)
    }
}

/// The outputs of each sample from one of the model's own engines, and its name.
fn opinions(
    model: &Model,
    options: &Options,
    [inputs, outputs]: [&[Input]; 2],
    samples: &[Vec<Dense>],
) -> Option<(Vec<Vec<Dense>>, String)> {
    let names: Vec<_> = outputs.iter().map(|(name, _)| name.clone()).collect();
    engine::own_engines(model, options).find_map(|engine| {
        let outputs_of = |sample: &Vec<Dense>| {
            let named =
                inputs.iter().zip(sample).map(|((name, _), x)| (name.clone(), Tensor(x.clone())));
            let given = named.chain(options.bind.clone()).collect();
            let found = engine::first_opinion([engine].into_iter(), model, options, &given, &names)
                .ok()?
                .tensors;
            let typed =
                |(name, ty): &Input| Some(found[name].0.cast(ty.dtype)).filter(|x| x.ty() == *ty);
            outputs.iter().map(typed).collect()
        };
        Some((samples.iter().map(outputs_of).collect::<Option<_>>()?, engine.name().into()))
    })
}
