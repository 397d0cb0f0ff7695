"""Small bar charts in a grid, as one SVG image with no script and no font of its own."""

from html import escape

_COLOURS = ("#8c959f", "#e69f00", "#0072b2")  # told apart with any kind of colour blindness
_LEFT, _TOP, _COLUMN, _BAR, _LONGEST = 100, 64, 195, 18, 120


def bar_chart(series, measures, values):
    """A row for each key of `values`, which has for each measure one number for each series.

    A measure is a title and a format. Its bars have one scale in all rows.
    """
    row_height = _BAR * (len(series) + 1)
    width, height = _LEFT + _COLUMN * len(measures), _TOP + row_height * len(values)
    shapes = [_box(0, 0, width, height, "white")]
    for index, name in enumerate(series):
        x = _LEFT + _COLUMN * index
        shapes += [_box(x, 12, 12, 12, _COLOURS[index]), _text(x + 16, 22, name)]
    for row, name in enumerate(values):
        shapes.append(_text(8, _TOP + row * row_height + 30, name, "bold"))
    for column, (title, form) in enumerate(measures):
        x = _LEFT + _COLUMN * column
        largest = max(max(row[column]) for row in values.values()) or 1
        shapes.append(_text(x, _TOP - 12, title, "bold"))
        for row, numbers in enumerate(values.values()):
            for index, number in enumerate(numbers[column]):
                y, length = _TOP + row * row_height + index * _BAR, _LONGEST * number / largest
                shapes.append(_box(x, y, length, _BAR - 3, _COLOURS[index]))
                shapes.append(_text(x + length + 4, y + 12, form.format(number)))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="11">'
    )
    return "\n".join([head, *shapes, "</svg>\n"])


def _box(x, y, width, height, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x, y, text, weight="normal"):
    return f'<text x="{x:.1f}" y="{y}" font-weight="{weight}">{escape(text)}</text>'
