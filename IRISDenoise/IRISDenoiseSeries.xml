<?xml version="1.0" encoding="UTF-8"?>
<executable>
  <category>SpinScout.Batch</category>
  <title>IRIS Denoise Series</title>
  <description>Denoise a series, preserving its frames, units and geometry.</description>
  <version>0.3.0</version>
  <license>MIT</license>
  <contributor>The SpinScout contributors</contributor>
  <parameters>
    <label>Input</label>
    <description>The job's input, as nodes or paths.</description>
    <string>
      <name>path</name>
      <longflag>path</longflag>
      <description>A Bruker, NIfTI, NRRD, DICOM or .mat series.</description>
      <label>Path</label>
    </string>
    <image type="dynamic-contrast-enhanced" fileExtensions=".seq.nrrd">
      <name>series</name>
      <longflag>series</longflag>
      <description>A series in the scene, instead of a path.</description>
      <label>Series</label>
      <channel>input</channel>
    </image>
    <image type="label">
      <name>mask_volume</name>
      <longflag>mask_volume</longflag>
      <description>A label map, instead of a mask file.</description>
      <label>Mask</label>
      <channel>input</channel>
    </image>
  </parameters>
  <parameters>
    <label>Output</label>
    <description>The job's output, as nodes or paths.</description>
    <image type="dynamic-contrast-enhanced" fileExtensions=".seq.nrrd">
      <name>denoised</name>
      <longflag>denoised</longflag>
      <description>The denoised series.</description>
      <label>Denoised</label>
      <channel>output</channel>
    </image>
    <file>
      <name>output</name>
      <longflag>output</longflag>
      <description>A .nii.gz or .seq.nrrd file, instead of a node.</description>
      <label>File</label>
      <channel>output</channel>
    </file>
  </parameters>
  <parameters advanced="true">
    <label>Computing</label>
    <description>Computing settings.</description>
    <string-enumeration>
      <name>device</name>
      <longflag>device</longflag>
      <description>Compute device; auto selects CUDA if it is usable.</description>
      <label>Device</label>
      <default>auto</default>
      <element>auto</element>
      <element>cpu</element>
      <element>cuda</element>
      <element>mps</element>
    </string-enumeration>
    <string>
      <name>seed</name>
      <longflag>seed</longflag>
      <description>Random seed; results are reproducible on the same machine.</description>
      <label>Seed</label>
      <default>0</default>
    </string>
  </parameters>
  <parameters advanced="true">
    <label>Processing</label>
    <description>Processing settings.</description>
    <string-enumeration>
      <name>method</name>
      <longflag>method</longflag>
      <description>Denoising method.</description>
      <label>Method</label>
      <default>iris</default>
      <element>iris</element>
      <element>iris-paper</element>
      <element>mppca</element>
      <element>mlsvd</element>
      <element>svd</element>
    </string-enumeration>
    <file>
      <name>mask</name>
      <longflag>mask</longflag>
      <description>Voxels to denoise; the others are unchanged.</description>
      <label>Mask</label>
      <channel>input</channel>
    </file>
    <string-enumeration>
      <name>report</name>
      <longflag>report</longflag>
      <description>Also write NAME_report.html, with before, after and residual.</description>
      <label>Report</label>
      <default>false</default>
      <element>true</element>
      <element>false</element>
    </string-enumeration>
  </parameters>
  <parameters advanced="true">
    <label>Reading</label>
    <description>Reading settings.</description>
    <file>
      <name>offsets</name>
      <longflag>offsets</longflag>
      <description>Offsets in frame order: text, CSV, xlsx, .mat, Pulseq or a sidecar. One file, or one per series. Separate values by |.</description>
      <label>Offsets</label>
      <channel>input</channel>
    </file>
    <string-enumeration>
      <name>offset_unit</name>
      <longflag>offset_unit</longflag>
      <description>Unit of an offset list that states none.</description>
      <label>Offset unit</label>
      <default>stated</default>
      <element>stated</element>
      <element>ppm</element>
      <element>hz</element>
    </string-enumeration>
    <string>
      <name>offset_parameter</name>
      <longflag>offset_parameter</longflag>
      <description>Bruker parameter that contains the offsets.</description>
      <label>Offset parameter</label>
    </string>
    <string>
      <name>variable</name>
      <longflag>variable</longflag>
      <description>A .mat variable's role: series, offsets, m0, mask, b0map, b1map or t1map. Separate values by |.</description>
      <label>Variable</label>
    </string>
    <string>
      <name>field_strength</name>
      <longflag>field_strength</longflag>
      <description>Field strength, if the file states none.</description>
      <label>Field strength</label>
    </string>
    <string>
      <name>voxel_size</name>
      <longflag>voxel_size</longflag>
      <description>Voxel size of a .mat file, such as 0.2x0.2x1.</description>
      <label>Voxel size</label>
    </string>
  </parameters>
</executable>
