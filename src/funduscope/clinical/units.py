"""Columns of a length or an area in pixels, disc diameters and millimetres."""

from dataclasses import dataclass

from funduscope.core.analysis import CellValue


@dataclass(frozen=True)
class UnitConverter:
    """Converts image pixels to the other units; `None` where the scale is unknown."""

    disc_diameter_px: float | None
    pixel_size_mm: float | None

    def convert_length(self, name: str, pixels: float | None) -> dict[str, CellValue]:
        return self._convert(name, pixels, 1, "")

    def convert_area(self, name: str, pixels: int | None) -> dict[str, CellValue]:
        return self._convert(name, pixels, 2, "2")

    def _convert(
        self, name: str, pixels: float | None, power: int, suffix: str
    ) -> dict[str, CellValue]:
        in_disc_diameters = in_millimetres = None
        if pixels is not None and self.disc_diameter_px:
            in_disc_diameters = pixels / self.disc_diameter_px**power
        if pixels is not None and self.pixel_size_mm:
            in_millimetres = pixels * self.pixel_size_mm**power
        return {
            f"{name}_px": pixels,
            f"{name}_dd{suffix}": in_disc_diameters,
            f"{name}_mm{suffix}": in_millimetres,
        }


def round_values(row: dict[str, CellValue]) -> dict[str, CellValue]:
    """Round the floats of a table row to six significant digits."""
    return {
        name: float(f"{value:.6g}") if isinstance(value, float) else value
        for name, value in row.items()
    }
