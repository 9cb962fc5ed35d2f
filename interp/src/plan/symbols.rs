//! The values that one run gives to a plan's symbolic sizes.

use tosalize_dialects::{Dim, DimForm, Guard, Result, Tensor, Type, bail, element_count, problem};

use super::schedule::{Buffer, Schedule};

#[derive(Clone, Default, PartialEq)]
pub struct SymbolValues(Vec<(&'static str, Dim)>);

impl SymbolValues {
    /// Takes the symbols from the inputs, and checks that those fit the plan.
    pub fn of(schedule: &Schedule, inputs: &[Tensor]) -> Result<SymbolValues> {
        let expected = schedule.inputs().count();
        if inputs.len() != expected {
            bail!(Argument, "the graph takes {expected} inputs, not {}", inputs.len());
        }
        let mut symbols = SymbolValues::default();
        for (ty, input) in schedule.inputs().zip(inputs) {
            for (dim, &size) in ty.shape.iter().zip(input.shape()) {
                if let (DimForm::Symbol(name), 1..) = (dim.form(), size) {
                    symbols.0.push((name, size.into()));
                }
            }
        }
        for (ty, input) in schedule.inputs().zip(inputs) {
            if symbols.ty(ty) != input.ty() {
                bail!(Argument, "an input is {}, and must be {}", input.ty(), symbols.ty(ty));
            }
        }
        Ok(symbols)
    }

    pub fn check(&self, guard: &Guard) -> Result<()> {
        let (left, right) = (self.int(guard.left)?, self.int(guard.right)?);
        match left == right || guard.or_less && left < right {
            true => Ok(()),
            false => Err(problem!(Argument, "the sizes must satisfy {guard}").at(&guard.origin)),
        }
    }

    pub fn dim(&self, dim: Dim) -> Dim {
        dim.substitute(&|name| self.0.iter().find(|known| known.0 == name).map(|known| known.1))
    }

    pub fn ty(&self, ty: &Type) -> Type {
        Type::new(ty.dtype, ty.shape.iter().map(|&dim| self.dim(dim)))
    }

    pub fn int(&self, dim: Dim) -> Result<isize> {
        let bound = self.dim(dim);
        bound.int().and_then(|int| int.try_into().ok()).ok_or_else(|| match bound.symbols()[..] {
            [] => problem!(Limit, "a size is too large"),
            _ => problem!(NotStatic, "the inputs do not determine the size {bound}"),
        })
    }

    pub fn size(&self, dim: Dim) -> Result<usize> {
        self.int(dim)?.try_into().map_err(|_| problem!(Argument, "the size {dim} is negative"))
    }

    pub fn shape(&self, dims: &[Dim]) -> Result<Vec<usize>> {
        let shape = dims.iter().map(|&dim| self.size(dim)).collect::<Result<Vec<_>>>()?;
        element_count(&shape).map(|_| shape)
    }

    pub fn bytes(&self, buffer: &Buffer) -> Result<usize> {
        Ok(element_count(&self.shape(&buffer.ty.shape)?)? * buffer.ty.dtype.size())
    }
}
