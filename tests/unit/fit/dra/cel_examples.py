"""Selectors with their verdicts on one device. The real scheduler is held to the same table."""

import re

from tests.unit.device_builders import device

DEVICE = device(
    "gpu-0",
    attributes={
        "model": "A100-SXM4",
        "cores": 108,
        "healthy": True,
        "firmware": {"version": "1.2.3-rc.1+build.5"},
        "pci.example.com/bus": "0000:3b",
    },
    capacity={"memory": "40Gi", "slices": 7, "pci.example.com/lanes": "1500m"},
)

# `A` and `C` stand for the attributes and the capacity in the driver's own domain.
TRUE = r"""
device.driver.endsWith('.example.com')
A.model == 'A100-SXM4' && A.cores == 108 && A.healthy
A['mo' + 'del'] == "A100-SXM4" // a comment with device.attributes['x'] in it
device.attributes['pci.example.com'].bus == '0000:3b'
size(device.attributes['unknown.example.com']) == 0
!('unknown.example.com' in device.attributes) && 'pci.example.com' in device.attributes
!has(device.attributes['unknown.example.com'].model) && has(A.model) && !has(A.missing)
has(device.attributes.unknown) && device.attributes[?'unknown'].hasValue()
'model' in A && !('missing' in A) && !('memory' in device.capacity['unknown.example.com'])
cel.bind(all, device.attributes, !has(all['unknown.example.com'].x))
cel.bind(gpu, A, gpu.cores > 100 && gpu.model.startsWith('A100'))
cel.bind(lhs, A.cores, cel.bind(rhs, A.model, lhs == 108 && rhs == A.model))
A.missing == 1 || true
!(false && A.missing == 1) && !(A.missing == 1 && false)
A.?missing.orValue('x') == 'x' && A.?cores.value() == 108 && !A[?'missing'].hasValue()
A.?missing.or(A.?cores).optMap(n, n + 1).orValue(0) == 109
A.?cores.optFlatMap(n, optional.of(n)) == optional.of(108)
[?A.?missing, ?A.?cores].size() == 1 && !optional.ofNonZeroValue('').hasValue()
optional.unwrap([optional.of(1), optional.none()]) == [1] && [1, 2].last().value() == 2
A.cores > 99.5 && 1 < 2.0 && 2u >= 1 && A.cores == 108.0
A.cores != 'text' && !(A.model == 1)
(A.healthy ? A.cores : 0) - 8 == 10 * 10 && -A.cores % 10 == -8
C.memory.add(0).compareTo(quantity('40960Mi')) == 0
C.memory.compareTo(quantity('40Gi')) == 0 && C.memory.compareTo(quantity('1Ti')) == -1
C.memory.isGreaterThan(quantity('40G')) && C.memory.isLessThan(quantity('43e9'))
C.slices.add(1) == quantity('8') && C.slices.sub(quantity('500m')) == quantity('6.5')
C.slices.isInteger() && C.slices.asInteger() == 7 && !quantity('1.5').isInteger()
device.capacity['pci.example.com'].lanes.asApproximateFloat() == 1.5
sign(quantity('-1m')) == -1 && sign(quantity('0')) == 0 && sign(C.memory) == 1
isQuantity('1.5Gi') && !isQuantity('1.5 Gi') && !isQuantity('3K') && !isQuantity('')
A.firmware == semver('1.2.3-rc.1') && A.firmware != '1.2.3-rc.1+build.5'
A.firmware.major() == 1 && A.firmware.minor() == 2 && A.firmware.patch() == 3
A.firmware.isLessThan(semver('1.2.3')) && A.firmware.isGreaterThan(semver('1.2.3-beta.11'))
semver('1.10.0').compareTo(semver('1.9.0')) == 1
semver('1.0.0-2').isLessThan(semver('1.0.0-11')) && semver('1.0.0-9').isLessThan(semver('1.0.0-a'))
isSemver('1.0.0') && !isSemver('v1.0.0') && !isSemver('1.0') && !isSemver('01.0.0')
isSemver('v1.0', true) && semver('v01.02', true) == semver('1.2.0') && !isSemver('1-a', true)
A.model.contains('SXM') && A.model.matches('^A[0-9]{3}-') && size(A.model) == 9
A.model.charAt(0) == 'A' && A.model.indexOf('0') == 2 && A.model.lastIndexOf('0') == 3
A.model.indexOf('0', 3) == 3 && A.model.substring(1, 4) == '100' && ' a '.trim() == 'a'
A.model.lowerAscii() == 'a100-sxm4' && 'a'.upperAscii() == 'A'
A.model.replace('-', '_').endsWith('0_SXM4') && A.model.split('-')[1] == 'SXM4'
'%s/%d'.format(['a', 1]) == 'a/1' && strings.quote('a') == '"a"'
r'\d' == '\\d' && '''it's''' == "it's" && int('12') == 12 && string(A.cores) == '108'
A.model.find('[0-9]+') == '100' && A.model.find('z') == '' && A.model.find('(S)(X)') == 'SX'
A.model.findAll('[0-9]+') == ['100', '4'] && A.model.findAll('[0-9]', 2) == ['1', '0']
sets.contains([1, 2], [2]) && sets.equivalent([1, 1], [1]) && !sets.intersects([1], [2])
A.model in ['H100', 'A100-SXM4'] && ['A100', 'H100'].exists(m, A.model.startsWith(m))
[1, 2].all(n, n > 0) && [1, 2].exists_one(n, n > 1) && [1, 2].filter(n, n > 1).map(n, -n) == [-2]
A.exists(name, name == 'cores') && A.exists(name, value, name == 'cores' && value == 108)
[5, 6].transformList(i, n, i + n) == [5, 7] && [5, 6].existsOne(i, n, i == 1)
{'a': 1, 'b': 2}.transformMap(k, n, n > 1, n * 2) == {'b': 4}
{'a': 1}.transformMapEntry(k, n, {n: k}) == {1: 'a'}
duration('1h') > duration('59m') && timestamp('2025-01-01T00:00:00Z').getFullYear() == 2025
""".strip().splitlines()

# True as well, but the 1.34 API server overestimates their cost, or lacks their functions.
UNADMITTED = """
C.memory == quantity('40960Mi') && C.memory != quantity('40G')
A.model.replace('-', '_').split('_') == ['A100', 'SXM4'] && ['a', 'b'].join('+') == 'a+b'
[1, 2, 2].isSorted() && !['b', 'a'].isSorted() && [1, 2, 3].sum() == 6 && [0.5, 1.0].sum() == 1.5
[3, 1, 2].min() == 1 && ['a', 'c'].max() == 'c'
[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && ['a'].indexOf('b') == -1
[3, 1, 3].distinct().sort() == [1, 3] && [[1], [2]].flatten().reverse() == [2, 1]
lists.range(4).slice(1, 3) == [1, 2] && ['bb', 'a'].sortBy(s, size(s)) == ['a', 'bb']
""".strip().splitlines()

FALSE = """
device.driver == 'other.example.com'
A.cores == 107
A.model == 'H100' && A.missing == 1
'1.2.3' == A.firmware
C.memory.isGreaterThan(quantity('40Gi'))
""".strip().splitlines()

ERROR = """
A.missing == 1
device.attributes['unknown.example.com'].model == 'A100'
A.missing == 1 || false
A.model
A.firmware == '1.2.3'
!(A.firmware == '1.2.3')
dyn(C.memory) == '40Gi'
A.firmware <= A.firmware
A.model > 1
A.cores / 0 == 1
A.cores * 9223372036854775807 > 0
A.model.isGreaterThan(semver('1.0.0'))
A.firmware.compareTo(quantity('1')) == 0
quantity(A.model) == quantity('1')
semver(A.model) == semver('1.0.0')
device.capacity['pci.example.com'].lanes.asInteger() == 1
A.model.matches('(' + A.model)
A.model.substring(20) == ''
[1].filter(n, n > A.cores).min() == 1
""".strip().splitlines()


def spelled_out(example, driver):
    for letter, field in (("A", "attributes"), ("C", "capacity")):
        example = re.sub(rf"(?<![\w'\"^]){letter}(?![\w'])", f"device.{field}['{driver}']", example)
    return example
